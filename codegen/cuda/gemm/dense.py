"""Dense layers and batched matrix products, by the multistage GEMM.

A constant B is stored with k innermost and filled up to whole vectors, so cp.async takes 16 bytes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.batched_matmul import as_matrices, batch_and_m, transposed
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, GemmOutput, epilogue_bytes
from layoutc.codegen.cuda.gemm.main_loop import write_gemm
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import MatMul
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaDense(CudaGemm):
    """A is the data, in any order of axes, and B the weights."""

    name = "dense"
    ops = (MatMul,)

    @classmethod
    def candidates(cls, op: MatMul, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        gpu, (data, weights, *_), result = options.machine, node.input_types, node.output.type
        instruction, column_major = MathInstruction.of(op, data, gpu), transposed(result.rank)
        if not instruction.is_supported:
            return
        b_layouts = [column_major, weights.layout]
        if node.inputs[1].constant is not None:
            b_layouts = [Layout(column_major.order, ((result.rank - 2, instruction.vector),))]
        memory = costs.cold(gpu, weights.nbytes)
        memory += costs.traffic(gpu, data.nbytes + epilogue_bytes(node))
        extras, results = epilogue_layouts(node, result.layout)
        for a in dict.fromkeys([data.layout, column_major, *unblocked_views(options, data)]):
            for b in b_layouts:
                problem = _problem(data.with_layout(a), weights.with_layout(b), result, instruction)
                kernel = cls.best(gpu, problem)
                yield kernel.offer([a, b, *extras], results, kernel.gemm_cost(problem, memory))

    def lower(self, op: MatMul, routine: Routine) -> None:
        a, b, groups = as_matrices(routine)
        instruction = MathInstruction.of(op, a.type, self.machine)
        problem = _problem(a.type, routine.inputs[1].type, routine.outputs[0].type, instruction)

        def operands(matrix: Expr) -> tuple[GemmOperand, GemmOperand]:
            return (
                GemmOperand(a, problem.m, problem.k, problem.a_access, lambda m, k: (matrix, m, k)),
                GemmOperand(b, problem.n, problem.k, problem.b_access, lambda n, k: (matrix, k, n)),
            )

        output = GemmOutput(CudaEpilogue(op, routine, groups=groups))
        write_gemm(self, routine, problem, operands, output)


def _problem(
    data: TensorType, weights: TensorType, result: TensorType, instruction: MathInstruction
) -> GemmProblem:
    """`weights` is the whole of B, of which the product may read only a corner."""
    (batch, m), last = batch_and_m(weights, result), result.rank - 1
    k, n = data.shape[-1], result.shape[-1]
    # A constant's last vector is filled up with zeros, so it too can be read whole.
    block = weights.layout.block(last - 1)
    a_access = Access.of(data, last, k, instruction)
    b_access = Access.of(weights, last - 1, ceil_div(k, block) * block, instruction)
    return GemmProblem(batch, m, n, k, instruction, a_access, b_access)
