"""The GEMM's main loop: one block of A's rows times one panel of B.

    for each k-block:                 one, unless the panel is too large to stay in L2
        for each tile of the block:
            for k:                    C's tile in registers; B streams, and the next is prefetched
                C += A[:, k] * B[k, :]
            after the last k-block, hand C to the caller

Kernels plug in where A and B lie, and loop over the tiles of sums that come out.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.cpu.gemm.base import CpuGemm
from layoutc.codegen.cpu.gemm.prefetch import Prefetch, fetch_rows, spread_over
from layoutc.codegen.cpu.loops.register_tile import TileValues, reduce_tile
from layoutc.codegen.cpu.machine import CACHE_LINE
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div
from layoutc.codegen.tir.formulas import converted, dtype_of
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import highest, is_fixed
from layoutc.ops.axes import replace_at

_K_BLOCKS_IN_L2 = 8
_MAX_UNPACKED_K = 32  # more rows of an unpacked B do not stay in cache: they share a few sets


@dataclass(frozen=True, eq=False)
class SumTile:
    """The `sums` of some `rows` of A with `n` columns of a panel."""

    rows: Span
    n: int
    sums: TileValues

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.n

    def index(self, first_column: Expr, *outer: Expr) -> Callable[[Expr, Expr], Index]:
        """From a row and a column of the tile to an index into C."""
        return lambda row, column: (*outer, self.rows.start + row, first_column + column)

    def elements(self, code: Code, lanes: int) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Loop over rows of A, the panel's columns, and their sums."""
        for row, column in code.tile(*self.shape, lanes):
            yield self.rows.start + row, column, self.sums(row, column)


SumLoop = Iterator[SumTile]


@dataclass(frozen=True, eq=False)
class PanelProduct:
    """A times `n` columns of B. k is a nest of loops, such as channels and taps."""

    a: Callable[[Expr, Index], Expr]  # of a row and k
    b: Callable[[Index, Expr], Expr]  # of k and a column
    n: int
    k_extents: Sequence[int]
    is_padded: bool  # whether B's panel is filled up to whole vectors, so that only those are read

    @property
    def k(self) -> int:
        return math.prod(self.k_extents)

    @property
    def outer_k_axis(self) -> int:
        return next((axis for axis, extent in enumerate(self.k_extents) if extent > 1), 0)

    def k_block(self, number: Expr, count: int) -> "PanelProduct":
        """One of `count` equal parts of k."""
        axis = self.outer_k_axis
        extent = self.k_extents[axis] // count

        def moved(k: Index) -> Index:
            return replace_at(k, axis, number * extent + k[axis])

        return replace(
            self,
            a=lambda row, k: self.a(row, moved(k)),
            b=lambda k, column: self.b(moved(k), column),
            k_extents=replace_at(self.k_extents, axis, extent),
        )


class MainLoop:
    """Writes the loops of one task, for a product with `m` rows in all."""

    def __init__(self, gemm: CpuGemm, code: Code, routine: Routine, m: int, block: Expr) -> None:
        self._gemm, self._code, self._routine = gemm, code, routine
        self._m, self._block, self._lanes = m, block, gemm.machine.lanes

    def multiply(self, product: PanelProduct, prefetches: Sequence[Prefetch] = ()) -> SumLoop:
        """With k whole. The tiles share out the `prefetches`."""
        for rows in self._gemm.row_tiles(self._code, self._m, self._block):
            yield SumTile(rows, product.n, self._tile(rows, product, prefetches))

    def multiply_packed(self, product: PanelProduct, panel: View) -> SumLoop:
        """In k-blocks if the panel would not fit in L2 beside the next, which is prefetched."""

        def prefetch(rows: Span, next_k: Expr, k: int) -> list[Prefetch]:
            return [self.prefetch_of(panel.shifted(next_k * self._gemm.tile_n), k)]

        count = self._packed_k_blocks(product, panel.type.dtype)
        return self._in_k_blocks(product, count, panel.type.dtype, prefetch)

    def multiply_unpacked(self, product: PanelProduct, panel: View) -> SumLoop:
        """For a large row-major B. Its k-blocks are thin, and each tile prefetches some rows."""
        pitch = panel.type.shape[-1]

        def prefetch(rows: Span, next_k: Expr, k: int) -> list[Prefetch]:
            share = ceil_div(k, highest(self._gemm.tiles_per_block))
            first = next_k + self._tile_number(rows) * share
            fetch_rows(self._code, panel.shifted(first * pitch), (share, product.n), pitch)
            return []

        count = product.k // unpacked_k_block(product.k)
        return self._in_k_blocks(product, count, panel.type.dtype, prefetch)

    def prefetch_of(self, panel: View, k: int) -> Prefetch:
        """One tile's share of a packed panel."""
        pitch = CACHE_LINE // panel.type.itemsize
        lines = ceil_div(k * self._gemm.tile_n, pitch * self._gemm.tiles_per_block)
        return Prefetch(panel.buffer, panel.base, lines, pitch)

    def _in_k_blocks(
        self,
        product: PanelProduct,
        count: int,
        dtype: DType,
        prefetch: Callable[[Span, Expr, int], list[Prefetch]],
    ) -> SumLoop:
        """The block's sums wait in scratch space from one k-block to the next."""
        gemm, code = self._gemm, self._code
        if count > 1:
            shape = gemm.block_m, gemm.tile_n
            type = TensorType.plain(SUM.accumulator_dtype(dtype, count), shape)
            waiting = self._routine.scratch(type, per_thread=True)
        with code.loop(count) as number:
            part = product.k_block(number, count)
            for rows in gemm.row_tiles(code, self._m, self._block):
                sums = self._tile(rows, part, prefetch(rows, (number + 1) * part.k, part.k))
                if count > 1:
                    held = waiting.at((rows.start - self._block * gemm.block_m, 0))
                    sums = self._accumulated(sums, held, (rows.size, product.n), number)
                with code.when(number == count - 1):
                    yield SumTile(rows, product.n, sums)

    def _packed_k_blocks(self, product: PanelProduct, dtype: DType) -> int:
        gemm, extent = self._gemm, product.k_extents[product.outer_k_axis]
        nbytes = product.k * gemm.tile_n * dtype.numpy.itemsize
        room = gemm.machine.l2_bytes // _K_BLOCKS_IN_L2
        if gemm.tiles_per_block == 1 or nbytes <= 2 * room:
            return 1
        fewest = ceil_div(nbytes, room)
        # The blocks must be equal. If no count near the fewest divides k, it is cut as finely as
        # it can be, or not at all.
        counts = (count for count in range(fewest, 2 * fewest + 1) if extent % count == 0)
        return next(counts, extent if extent < fewest else 1)

    def _tile(
        self, rows: Span, product: PanelProduct, prefetches: Sequence[Prefetch]
    ) -> TileValues:
        def term(row: Expr, column: Expr, k: Index) -> Expr:
            return product.a(rows.start + row, k) * product.b(k, column)

        lanes = self._lanes
        shape = rows.size, ceil_div(product.n, lanes) * lanes if product.is_padded else product.n
        shares = [prefetch.for_tile(self._tile_number(rows)) for prefetch in prefetches]
        extend = partial(spread_over, shares)
        return reduce_tile(self._code, shape, lanes, product.k_extents, term, extend=extend)

    def _tile_number(self, rows: Span) -> Expr:
        block_m, tile_m = self._gemm.block_m, self._gemm.tile_m
        if is_fixed(block_m):
            return rows.start % block_m // tile_m
        return (rows.start - self._block * block_m) // tile_m

    def _accumulated(
        self, sums: TileValues, held: View, shape: tuple[int, int], k_block: Expr
    ) -> TileValues:
        code = self._code
        for condition, is_first in ((k_block == 0, True), (k_block > 0, False)):
            with code.when(condition):
                for at in code.tile(*shape, self._lanes):
                    (own,) = converted([sums(*at)], held.type.dtype)
                    held.store(code, at, own if is_first else held[at] + own)
        return lambda *at: converted([held[at]], dtype_of(sums(*at)))[0]


def unpacked_k_block(k: int) -> int:
    """The most rows that divide k and that stay in cache."""
    return max(rows for rows in range(1, _MAX_UNPACKED_K + 1) if k % rows == 0)
