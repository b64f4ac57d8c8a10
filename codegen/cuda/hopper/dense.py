"""Dense layers and batched matrix products by wgmma. A and B both lie with k innermost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.batched_matmul import as_matrices, batch_and_m, transposed
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, epilogue_bytes
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.hopper.base import CudaWgmma, WgmmaProblem, has_wgmma_for
from layoutc.codegen.cuda.hopper.epilogue import TileOutput
from layoutc.codegen.cuda.hopper.operand import TmaOperand
from layoutc.codegen.cuda.hopper.pipeline import write_pipeline
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ir.sizes import is_fixed
from layoutc.ops import MatMul
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaWgmmaDense(CudaWgmma):
    """Takes a fixed k of whole vectors. Each operand has all the batch's matrices, or one."""

    name = "wgmma_dense"
    ops = (MatMul,)

    @classmethod
    def may_offer(cls, node: Node, machine: Gpu) -> bool:
        assert isinstance(node.op, MatMul)
        (data, weights, *_), batch = node.input_types, node.output.shape[:-2]
        instruction, k = MathInstruction.of(node.op, data, machine), data.shape[-1]
        return (
            has_wgmma_for(machine, instruction)
            and weights.shape[-2:] == (k, node.output.shape[-1])  # and not a corner of a cache
            and is_fixed(k)
            and k > 0
            and k % instruction.vector == 0
            and data.dtype is weights.dtype is instruction.dtypes.operand
            and all(x.shape[:-2] == batch or math.prod(x.shape[:-2]) == 1 for x in (data, weights))
        )

    @classmethod
    def candidates(cls, op: MatMul, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        gpu, (data, weights, *_), result = options.machine, node.input_types, node.output.type
        problem = _problem(data, weights, result, MathInstruction.of(op, data, gpu))
        memory = costs.cold(gpu, weights.nbytes)
        memory += costs.traffic(gpu, data.nbytes + epilogue_bytes(node))
        extras, results = epilogue_layouts(node, Layout.plain(result.rank))
        layouts = [Layout.plain(data.rank), transposed(weights.rank), *extras]
        for kernel in cls.shortlist(options, problem):
            yield kernel.offer(layouts, results, kernel.pipeline_cost(problem, memory))

    def lower(self, op: MatMul, routine: Routine) -> None:
        (data, weights, *_), result = routine.inputs, routine.outputs[0].type
        instruction = MathInstruction.of(op, data.type, self.machine)
        problem = _problem(data.type, weights.type, result, instruction)

        def operand(view: View, rows: int, tile_rows: int) -> TmaOperand:
            is_batched = problem.batch != 1 and math.prod(view.type.shape[:-2]) != 1
            k, matrices = problem.channels, problem.batch if is_batched else 1

            def locate(matrix: Expr, row: Expr, k_block: Expr) -> Index:
                return k_block * problem.block_k, row, matrix if is_batched else 0

            return TmaOperand.tiled(routine, view, (k, rows, matrices), (tile_rows, 1), locate)

        a, b = operand(data, problem.m, self.tile_m), operand(weights, problem.n, self.tile_n)
        *_, groups = as_matrices(routine)
        output = TileOutput(CudaEpilogue(op, routine, groups=groups))
        write_pipeline(self, routine, problem, (a, b), output)


def _problem(
    data: TensorType, weights: TensorType, result: TensorType, instruction: MathInstruction
) -> WgmmaProblem:
    batch, m = batch_and_m(weights, result)
    return WgmmaProblem(batch, m, result.shape[-1], data.shape[-1], 1, instruction)
