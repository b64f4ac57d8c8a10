"""The multistage GEMM behind dense layers, and implicit and Winograd convolution.

    for each split of k, matrix, and tile of C:   a block, with its tile in registers
        for each k-block:
            cp.async the tiles of A and B two k-blocks ahead, into a ring in shared memory
            each warp: C += A × Bᵀ
        C goes through shared memory, so that its stores coalesce, and into the epilogue

With split-K the blocks store partial sums, and a second launch adds them in order. Kernels plug in
where the operands lie and where C goes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from layoutc.codegen.cuda.gemm.base import EPILOGUE_PADDING, STAGES, CudaGemm, block_k
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, GemmOutput
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.problem import GemmProblem
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import load, reduce_vector, store, vector_along
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType

Operands = Callable[[Expr], tuple[GemmOperand, GemmOperand]]  # A and B of one matrix of the batch


def write_gemm(
    gemm: CudaGemm, routine: Routine, problem: GemmProblem, operands: Operands, output: GemmOutput
) -> None:
    splits = gemm.splits(problem)
    if splits == 1:
        _launch_tiles(gemm, routine, problem, operands, output)
        return
    dtype = problem.instruction.dtypes.accumulator
    room = routine.scratch(TensorType.plain(dtype, (gemm.partial_sums(problem),)))
    type = TensorType.plain(dtype, (splits * problem.batch, problem.m, problem.n))
    parts = replace(room, type=type, strides=Strides.of(type))
    _launch_tiles(gemm, routine, problem, operands, GemmOutput(parts))
    _add_splits(routine, problem, parts, splits, output)


def _launch_tiles(
    gemm: CudaGemm, routine: Routine, problem: GemmProblem, operands: Operands, output: GemmOutput
) -> None:
    with launch(routine, gemm.threads) as code, code.tasks(*gemm.grid(problem)) as task:
        code.resident = gemm.blocks_per_sm  # or ptxas may spill to fit in more
        split, matrix, down, across = task
        tile = _BlockTile(gemm, code, problem, top=down * gemm.tile_m, left=across * gemm.tile_n)
        sums = tile.main_loop(*operands(matrix), split)
        tile.store(sums, output, split * problem.batch + matrix)


@dataclass(frozen=True, eq=False)
class _BlockTile:
    """The tile of C that one block computes, from row `top` and column `left`."""

    gemm: CudaGemm
    code: Block
    problem: GemmProblem
    top: Expr
    left: Expr

    def main_loop(self, a: GemmOperand, b: GemmOperand, split: Expr) -> WarpTile:
        gemm, code, instruction = self.gemm, self.code, self.problem.instruction
        count, k = gemm.k_blocks(self.problem), block_k(self.problem)
        dtype, padding = instruction.dtypes.operand, instruction.vector
        a_ring = code.shared(dtype, (STAGES, gemm.tile_m, k), padding)
        b_ring = code.shared(dtype, (STAGES, gemm.tile_n, k), padding)

        def fetch(k_block: Expr) -> None:
            stage, first_k = k_block % STAGES, (split * count + k_block) * k
            with code.when(code.index(k_block) < count):
                a.fetch(code, a_ring.within(stage), (gemm.tile_m, k), (self.top, first_k))
                b.fetch(code, b_ring.within(stage), (gemm.tile_n, k), (self.left, first_k))
            code.call("lc_cp_async_commit")

        sums = WarpTile.of(code, instruction, *gemm.warp_shape)
        with code.loop(STAGES - 1) as k_block:
            fetch(k_block)
        with code.loop(count) as k_block:
            code.call("lc_cp_async_wait", STAGES - 2)
            code.barrier()  # this k-block's stage is whole, and the last one's is free
            fetch(k_block + STAGES - 1)
            (row, column), stage = self._warp_corner, k_block % STAGES
            a_tile, b_tile = a_ring.within(stage), b_ring.within(stage)
            sums.multiply(a_tile.at((row, 0)), b_tile.at((column, 0)), k)
        return sums

    def store(self, sums: WarpTile, output: GemmOutput, matrix: Expr) -> None:
        gemm, code, problem = self.gemm, self.code, self.problem
        staged, width = self._staged(sums, output.is_row_major), output.vector_width(problem.n)
        epilogue = output.sink if isinstance(output.sink, CudaEpilogue) else None
        m, vectors = gemm.tile_m, gemm.tile_n // width
        with code.thread_loop([m, vectors] if output.is_row_major else [vectors, m]) as place:
            row, number = place if output.is_row_major else reversed(place)
            column = number * width
            with code.when(self.top + row < problem.m, self.left + column < problem.n):
                own = vector_along((row, column), 1, width)
                vector = vector_along((self.top + row, self.left + column), 1, width)
                results = output.store(code, matrix, vector, load(code, staged, own))
                if epilogue and epilogue.statistics:
                    store(code, staged, own, results)
        if epilogue and epilogue.statistics:
            self._gather_statistics(staged, epilogue, partial(output.locate, matrix, 0))

    def _staged(self, sums: WarpTile, is_row_major: bool) -> View:
        """The block's sums in shared memory, lying as the result does."""
        code, m, n, dtype = self.code, self.gemm.tile_m, self.gemm.tile_n, sums.sums.type.dtype
        code.recycle_shared()
        if is_row_major:
            staged = code.shared(dtype, (m, n), EPILOGUE_PADDING)
        else:
            staged = code.shared(dtype, (n, m), padding=4).merged([[1], [0]])
        sums.store_sums(staged.at(self._warp_corner))
        code.barrier()
        return staged

    def _gather_statistics(
        self, results: View, epilogue: CudaEpilogue, locate: Callable[[Expr], Index]
    ) -> None:
        """A thread sums one column, into the slot of this row of tiles."""
        gemm, code = self.gemm, self.code
        code.barrier()
        with (
            code.thread_loop([gemm.tile_n]) as (column,),
            code.when(self.left + column < self.problem.n),
        ):
            _, channel = locate(self.left + column)
            with (
                epilogue.gathering_statistics(code, self.top // gemm.tile_m, [channel]),
                code.loop(gemm.tile_m) as row,
                code.when(self.top + row < self.problem.m),
            ):
                epilogue.count(code, [results[row, column]])

    @property
    def _warp_corner(self) -> tuple[Expr, Expr]:
        warp, (m, n) = self.code.thread // WARP, self.gemm.warp_shape
        return warp // self.gemm.warps_n * m, warp % self.gemm.warps_n * n


def _add_splits(
    routine: Routine, problem: GemmProblem, parts: View, splits: int, output: GemmOutput
) -> None:
    width = output.vector_width(problem.n)
    extents = problem.batch, problem.m, problem.n // width
    with launch(routine) as code, code.items(extents) as (matrix, row, number):
        vector = vector_along((row, number * width), 1, width)

        def terms(split: Index) -> list[Expr]:
            part = split[0] * problem.batch + matrix
            return load(code, parts, [(part, *index) for index in vector])

        sums = reduce_vector(code, parts.type.dtype, width, [splits], terms)
        output.store(code, matrix, vector, sums)
