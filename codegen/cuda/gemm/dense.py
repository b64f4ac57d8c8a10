"""Dense layers and batched matrix products, by the multistage GEMM.

A constant B is filled up to whole vectors, so cp.async takes 16 bytes. Tensor cores want its k
innermost, and FMAs its columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.batched_matmul import as_matrices, batch_and_m, transposed
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, GemmOutput, epilogue_bytes
from layoutc.codegen.cuda.gemm.main_loop import write_gemm
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction, filled_up
from layoutc.codegen.cuda.gemm.rounding import can_be_rounded, with_rounded_weights
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import MatMul
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaDense(CudaGemm):
    """A is the data, in any order of axes, and B the weights, which may be `rounded` to TF32."""

    name = "dense"
    ops = (MatMul,)

    rounded: int = 0

    @classmethod
    def candidates(cls, op: MatMul, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        gpu, (data, weights, *_), result = options.machine, node.input_types, node.output.type
        instruction, column_major = MathInstruction.of(op, data, gpu), transposed(result.rank)
        if not instruction.is_supported:
            return
        b_layouts = [column_major, weights.layout]
        if node.inputs[1].constant is not None:
            order = (column_major if instruction.tensor_cores else Layout.plain(result.rank)).order
            b_layouts = [Layout(order, ((order[-1], instruction.vector),))]
        memory = costs.cold(gpu, weights.nbytes)
        memory += costs.traffic(gpu, data.nbytes + epilogue_bytes(node))
        extras, results = epilogue_layouts(node, result.layout)
        rounded = can_be_rounded(node.inputs[1], instruction)
        for a in dict.fromkeys([data.layout, column_major, *unblocked_views(options, data)]):
            for b in b_layouts:
                problem = _problem(data.with_layout(a), weights.with_layout(b), result, instruction)
                for kernel in cls.shortlist(options, problem, int(rounded)):
                    cost = kernel.gemm_cost(problem, memory)
                    candidate = kernel.offer([a, b, *extras], results, cost)
                    yield with_rounded_weights(candidate) if rounded else candidate

    def lower(self, op: MatMul, routine: Routine) -> None:
        a, b, groups = as_matrices(routine)
        instruction = MathInstruction.of(op, a.type, self.machine)
        problem = _problem(a.type, routine.inputs[1].type, routine.outputs[0].type, instruction)
        problem = replace(problem, is_b_rounded=bool(self.rounded))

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
    a_access = Access.of(data, last, k, instruction)
    if a_access is Access.ALONG_ROWS:
        a_access = Access.along_rows(data, [last - 1], m, instruction)
    b_access = Access.of(weights, last - 1, filled_up(weights, last - 1, k), instruction)
    if b_access is Access.ALONG_ROWS:
        b_access = Access.along_rows(weights, [last], filled_up(weights, last, n), instruction)
    return GemmProblem(batch, m, n, k, instruction, a_access, b_access)
