"""All that a custom converter, pass, op or kernel is written with. See docs/passes.md."""

from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch as launch_blocks
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code
from layoutc.codegen.tir.formulas import lower_formula
from layoutc.frontends.onnx.custom import Layer, converts
from layoutc.ir import (
    Arg,
    Array,
    DType,
    Formula,
    Graph,
    Node,
    Op,
    TensorType,
    Value,
    call,
    require,
)
from layoutc.ops import (
    Concat,
    Conv,
    Dimshuffle,
    Elementwise,
    MatMul,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Slice,
    Softmax,
)
from layoutc.passes import STANDARD, Pipeline, Rewriter
from layoutc.passes.rewriter import Replacement, rule
from layoutc.passes.selection import Candidate

CpuMenu, CudaMenu = CpuLayoutOptions, CudaLayoutOptions  # their names in the first release

__all__ = [
    "STANDARD", "Arg", "Array", "Candidate", "Code", "Concat", "Conv", "CpuKernel",
    "CpuLayoutOptions", "CpuMenu", "CudaKernel", "CudaLayoutOptions", "CudaMenu", "DType",
    "Dimshuffle", "Elementwise", "Formula", "Graph", "Layer", "MatMul", "Node", "Op", "Pad",
    "Pipeline", "Pool", "Reduce", "Replacement", "Reshape", "Rewriter", "Routine", "Slice",
    "Softmax", "TensorType", "Value", "call", "converts", "launch_blocks", "lower_formula",
    "require", "rule",
]  # fmt: skip
