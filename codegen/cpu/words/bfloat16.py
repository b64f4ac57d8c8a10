"""Convs and dense layers in bfloat16, with sums in float32, for `--precision bf16`.

The graph stays in float32. bfloat16 is how a layout stores it, so selection chooses which layers
take this kernel and which tensors between them are narrow, and pays once for each conversion.
"""

from dataclasses import dataclass

from layoutc.codegen.common.words.problem import WordProblem
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.words.base import CpuWordGemm
from layoutc.codegen.cpu.words.dots import Bfloat16Dot
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import Conv, MatMul


@dataclass(frozen=True)
class CpuBfloat16(CpuWordGemm):
    """Takes one matrix or one set of filters, which are constant."""

    name = "bf16"
    ops = (Conv, MatMul)
    instruction = Bfloat16Dot
    weight_storage = "bf16"

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        is_wanted = machine.precision == "bf16" and "avx512bf16" in machine.extensions
        if not is_wanted or [type.dtype for type in node.types] != [DType.f32]:
            return False
        is_one_matrix = isinstance(node.op, Conv) or set(node.inputs[1].shape[:-2]) <= {1}
        return is_one_matrix and super().may_offer(node, machine)

    def packed(self, problem: WordProblem) -> TensorType:
        return problem.packed(DType.f32, "bf16")

    def sources(self, problem: WordProblem, options: CpuLayoutOptions) -> list[TensorType]:
        return _also_narrow(super().sources(problem, options), problem)

    def results(self, problem: WordProblem, options: CpuLayoutOptions) -> list[TensorType]:
        return _also_narrow(super().results(problem, options), problem)


def _also_narrow(types: list[TensorType], problem: WordProblem) -> list[TensorType]:
    in_rows = (x for x in types if Strides.of(x).is_contiguous(problem.channel_axis))
    return types + [
        x.with_layout(x.layout.stored_as("bf16")) for x in in_rows if not x.layout.blocks
    ]
