"""From the warps' weighted sums to the result.

They go through shared memory, so that the stores coalesce. Where the keys are split, each block
stores its part with its rows' maxima and sums, and the last to arrive joins the parts in the order
of the splits. So the result does not depend on which that is.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.cuda.attention.main_loop import QueryTile
from layoutc.codegen.cuda.attention.softmax import OnlineSoftmax, scale_of
from layoutc.codegen.cuda.attention.tiling import AttentionTiling
from layoutc.codegen.cuda.gemm.split_k import arrives_last
from layoutc.codegen.cuda.gemm.swizzle import swizzled_sums
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.cuda.loops.vectors import load, store, vector_along, vector_width
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import UNROLLED, Expr, Index
from layoutc.codegen.tir.formulas import constant, lower_formula
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import highest, known_divisor

_VECTOR = 4  # floats of a part in one access


@dataclass(frozen=True, eq=False)
class OutputTile:
    """The tile of one matrix of the `result` from row `top` and column `left`."""

    code: Block
    tiling: AttentionTiling
    result: View
    top: Expr
    left: Expr

    def write(self, routine: Routine, queries: QueryTile, tile: Expr, split: Expr) -> None:
        code, tiling, splits = self.code, self.tiling, self.tiling.splits
        is_whole = tirx.EQ(code.index(splits), 1)
        width = vector_width(self.result.type.dtype, tiling.problem.width)
        staged, statistics = self._staged(queries, is_whole, width if splits == 1 else _VECTOR)
        if highest(splits) == 1:
            self._store_staged(staged, width)
            return
        with code.when(is_whole):
            self._store_staged(staged, min(width, _VECTOR))

        # After each row of a part comes a vector with its maximum and its sum.
        rows = min(tiling.tile_m, highest(tiling.problem.m))
        shape = tiling.most_parts, rows, tiling.tile_v + _VECTOR
        parts = routine.scratch(TensorType.plain(DType.f32, shape)).at((tile * splits, 0, 0))
        with code.when(code.index(splits) > 1):
            self._store_part(parts.within(split), staged, statistics)
            with code.when(arrives_last(code, routine.counters(tiling.tiles), tile, splits)):
                self._join(parts)

    def _staged(self, queries: QueryTile, is_whole: Expr, width: int) -> tuple[View, View]:
        """The outputs, normalised if they are whole, and the rows' maxima and sums."""
        code, tiling, softmax, outputs = self.code, self.tiling, queries.softmax, queries.outputs
        code.recycle_shared()
        staged = swizzled_sums(code, (tiling.tile_m, tiling.output_pitch), outputs.runs[0], width)
        statistics = code.shared(DType.f32, (2, tiling.tile_m))
        sums, (rows, columns) = outputs.by_row, outputs.by_row.type.shape
        is_first_of_row = tirx.EQ(outputs.column(0), 0)
        with code.loop(rows, kind=UNROLLED) as row:
            normaliser = softmax.normaliser(row, tiling.problem.n)
            factor = code.let(tirx.Select(is_whole, normaliser, constant(1, DType.f32)))
            with code.loop(columns, kind=UNROLLED) as own:
                sums.store(code, (row, own), sums[row, own] * factor)
            with code.when(is_first_of_row, code.index(tiling.splits) > 1):
                for at, held in enumerate((softmax.maxima, softmax.sums)):
                    statistics.store(code, (at, queries.warp_top + outputs.row(row)), held[row,])
        outputs.store_sums(staged.at((queries.warp_top, 0)))
        code.barrier()
        return staged, statistics

    def _store_staged(self, staged: View, width: int) -> None:
        with self._vectors(width) as (row, column):
            sums = load(self.code, staged, vector_along((row, column), 1, width))
            self._store(row, column, sums)

    def _store_part(self, part: View, staged: View, statistics: View) -> None:
        code, tiling = self.code, self.tiling
        with self._vectors(_VECTOR) as place:
            vector = vector_along(place, 1, _VECTOR)
            store(code, part, vector, load(code, staged, vector))
        with code.thread_loop([tiling.tile_m]) as (row,), code.when(self._has_row(row)):
            own = statistics[0, row], statistics[1, row]
            store(code, part, vector_along((row, tiling.tile_v), 1, _VECTOR), [*own, *own])

    def _join(self, parts: View) -> None:
        """A part is to the whole as a key is to a part: its maximum is its score."""
        code, tiling, op = self.code, self.tiling, self.tiling.problem.op
        with self._vectors(_VECTOR) as (row, column):
            softmax = OnlineSoftmax(code, 1, scale_of(op.epilogue) or 1, op.zeroes_nan)
            totals = View.local(code, TensorType.plain(DType.f32, (_VECTOR,)))
            for at in range(_VECTOR):
                totals.store(code, [at], constant(0, DType.f32))
            with code.loop(tiling.splits) as split:
                largest, count, *_ = self._read(parts, (split, row, tiling.tile_v))
                sums = self._read(parts, (split, row, column))
                correction = softmax.raise_maximum(0, largest)
                weight = softmax.weight(0, largest, count)
                for at, own in enumerate(sums):
                    totals.store(code, [at], totals[at,] * correction + own * weight)
            factor = softmax.normaliser(0, tiling.problem.n)
            results = [code.let(totals[at,] * factor) for at in range(_VECTOR)]
            width = math.gcd(_VECTOR, known_divisor(tiling.problem.width))
            for at in range(0, _VECTOR, width):
                with code.when(self.left + column + at < tiling.problem.width):
                    self._store(row, column + at, results[at : at + width])

    def _read(self, parts: View, index: Index) -> list[Expr]:
        held = View.local(self.code, TensorType.plain(DType.f32, (_VECTOR,)))
        self.code.call("lc_load16_l2", address(held, [0]), address(parts, index))
        return [held[at,] for at in range(_VECTOR)]

    @contextmanager
    def _vectors(self, width: int) -> Iterator[tuple[Expr, Expr]]:
        """Loop over the vectors of the tile that start within the result."""
        code, tiling = self.code, self.tiling
        rows = min(tiling.tile_m, highest(tiling.problem.m))
        with code.thread_loop([rows, tiling.output_pitch // width]) as (row, number):
            column = code.index(number * width)
            is_within = column < tiling.tile_v, self.left + column < tiling.problem.width
            with code.when(self._has_row(row), *is_within):
                yield row, column

    def _has_row(self, row: Expr) -> Expr:
        return self.code.index(self.top + row) < self.tiling.problem.m

    def _store(self, row: Expr, column: Expr, sums: Sequence[Expr]) -> None:
        formula = self.tiling.problem.op.output_epilogue
        vector = vector_along((self.top + row, self.left + column), 1, len(sums))
        store(
            self.code, self.result, vector, [lower_formula(self.code, formula, [x]) for x in sums]
        )
