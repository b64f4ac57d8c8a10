"""The multistage GEMM behind dense layers, and implicit and Winograd convolution.

    for each split of k, matrix, and tile of C:   a block, with its tile in registers
        each warp: C += A × Bᵀ, in a pipeline over k
        with split-K, only the last block of a tile goes on, with the sum of all their parts
        for each slab of rows:
            C goes through shared memory, so that its stores coalesce, and into the epilogue

Where the parts are too many for one block to add, a second launch does. Kernels plug in where the
operands lie and where C goes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tvm import tirx

from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, GemmOutput
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.pipeline import GemmPipeline
from layoutc.codegen.cuda.gemm.problem import GemmProblem
from layoutc.codegen.cuda.gemm.split_k import last_split
from layoutc.codegen.cuda.gemm.swizzle import swizzled_sums
from layoutc.codegen.cuda.gemm.tiling import GemmTiling, tile_order
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import load, reduce_vector, store, vector_along
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ROLLED, UNROLLED, Expr, Index
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType

Operands = Callable[[Expr], tuple[GemmOperand, GemmOperand]]  # A and B of one matrix of the batch

_VECTORS_AT_ONCE = 4  # that a thread takes through the epilogue


def write_gemm(
    gemm: CudaGemm, routine: Routine, problem: GemmProblem, operands: Operands, output: GemmOutput
) -> None:
    """An epilogue with statistics needs a slot for each slab of rows."""
    tiling = gemm.tiling(problem)
    if tiling.splits == 1 or tiling.last_split_adds:
        _launch_tiles(tiling, routine, operands, output, adds=True)
        return
    dtype, shape = problem.instruction.dtypes.accumulator, (problem.m, problem.n)
    room = tiling.room_for_parts(problem.batch * problem.m * problem.n)
    type = TensorType.plain(dtype, (tiling.splits * problem.batch, *shape))
    parts = routine.scratch(TensorType.plain(dtype, (room,)))
    parts = replace(parts, type=type, strides=Strides.of(type))
    _launch_tiles(tiling, routine, operands, GemmOutput(parts), adds=False)
    _add_splits(routine, problem, parts, tiling.splits, output)


def _launch_tiles(
    tiling: GemmTiling, routine: Routine, operands: Operands, output: GemmOutput, adds: bool
) -> None:
    """Unless it `adds` the splits, the output takes a batch of matrices from each."""
    (batch, down, across), (warp_m, warp_n) = tiling.grid, tiling.warp_shape
    with (
        launch(routine, tiling.threads) as code,
        code.tasks(tiling.splits, batch, down * across) as (split, matrix, number),
    ):
        code.resident = tiling.resident  # or ptxas may spill to fit in more
        row, column = code.held(tile_order(number, down, across), down * across)
        corner = row * tiling.tile_m, column * tiling.tile_n
        warp = code.thread // WARP
        warp_corner = warp // tiling.warps_n * warp_m, warp % tiling.warps_n * warp_n
        sums = GemmPipeline(code, tiling, operands(matrix), corner, warp_corner, split).run()
        with last_split(
            code,
            routine,
            sums.sums,
            tile=matrix * down * across + number,
            tiles=tiling.tiles,
            split=split,
            splits=tiling.splits if adds else 1,
            room=tiling.room_for_parts(tiling.tiles * tiling.tile_m * tiling.tile_n),
        ):
            place = matrix if adds else split * batch + matrix
            _TileStore(code, tiling, output, place, *corner).store(sums, warp_corner)


@dataclass(frozen=True, eq=False)
class _TileStore:
    """The way out for one block's tile, which starts at row `top` and column `left` of a matrix."""

    code: Block
    tiling: GemmTiling
    output: GemmOutput
    matrix: Expr
    top: Expr
    left: Expr

    def store(self, sums: WarpTile, warp_corner: Index) -> None:
        code, rows, (row, column) = self.code, self.tiling.slab, warp_corner
        code.recycle_shared()
        staged, slabs = self._staging(sums), self.tiling.tile_m // rows
        with code.loop(slabs) as slab:
            with code.when(tirx.EQ(row // rows, slab)):
                sums.store_sums(staged.at((row % rows, column)))
            code.barrier()
            self._store_slab(staged, self.top + slab * rows)
            if epilogue := self.output.counting:
                code.barrier()
                self._gather_statistics(staged, self.top + slab * rows, epilogue)
            if slabs > 1:
                code.barrier()

    @property
    def _width(self) -> int:
        return self.output.vector_width(self.tiling.problem.n)

    def _staging(self, sums: WarpTile) -> View:
        """Shared memory for a slab, lying as the result does."""
        shape, (down, across) = (self.tiling.slab, self.tiling.tile_n), sums.runs
        dtype = sums.sums.type.dtype
        if self.output.is_row_major:
            return swizzled_sums(self.code, shape, down, self._width, dtype)
        return swizzled_sums(self.code, shape[::-1], across, self._width, dtype).merged([[1], [0]])

    def _store_slab(self, staged: View, top: Expr) -> None:
        """A few vectors at a time, all computed before any is stored, so that the loads overlap."""
        code, problem, output, width = self.code, self.tiling.problem, self.output, self._width
        turns = self.tiling.slab * self.tiling.tile_n // (width * code.threads)
        group = math.gcd(turns, _VECTORS_AT_ONCE)
        held = View.local(code, TensorType.plain(output.view.type.dtype, (group, width)))
        with code.loop(turns // group, kind=ROLLED) as first:
            with code.loop(group, kind=UNROLLED) as turn:
                row, column = self._place(first * group + turn)
                own = vector_along((row, column), 1, width)
                at_row = tirx.min(top + row, problem.m - 1)
                at_vector = tirx.min((self.left + column) // width, problem.n // width - 1)
                within = vector_along((at_row, at_vector * width), 1, width)
                is_inside = self._inside(top + row, self.left + column)
                sums = load(code, staged, own)
                results = output.results(code, self.matrix, within, sums, is_inside)
                for lane, result in enumerate(results):
                    held.store(code, (turn, lane), result)
                if problem.has_statistics:
                    store(code, staged, own, results)
            with code.loop(group, kind=UNROLLED) as turn:
                row, column = self._place(first * group + turn)
                with code.when(*self._inside(top + row, self.left + column)):
                    vector = vector_along((top + row, self.left + column), 1, width)
                    results = [held[turn, lane] for lane in range(width)]
                    output.store_results(code, self.matrix, vector, results)

    def _inside(self, row: Expr, column: Expr) -> list[Expr]:
        return [row < self.tiling.problem.m, column < self.tiling.problem.n]

    def _place(self, turn: Expr) -> tuple[Expr, Expr]:
        """Of this thread's vector in the slab. Its neighbours' lie beside it in memory."""
        item, rows = turn * self.code.threads + self.code.thread, self.tiling.slab
        if not self.output.is_row_major:
            return item % rows, item // rows
        return item * self._width // self.tiling.tile_n, item * self._width % self.tiling.tile_n

    def _gather_statistics(self, results: View, top: Expr, epilogue: CudaEpilogue) -> None:
        """A thread sums one column, into the slot of this slab."""
        code, tiling, problem = self.code, self.tiling, self.tiling.problem
        with (
            code.thread_loop([tiling.tile_n]) as (column,),
            code.when(top < problem.m, self.left + column < problem.n),
        ):
            _, channel = self.output.locate(self.matrix, 0, self.left + column)
            with (
                epilogue.gathering_statistics(code, top // tiling.slab, [channel]),
                code.loop(tiling.slab) as row,
                code.when(top + row < problem.m),
            ):
                epilogue.count(code, [results[row, column]])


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
