"""The matrix product behind dense layers and direct, lowered and Winograd convolution.

Rows are pixels or samples, and each element of the left operand is broadcast, so it may lie in
any layout. Columns are output channels, in vectors; the weights are packed in panels as wide as
a tile, and each panel is read from front to back.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.prefetch import Prefetch, fetch_rows, spread_over
from layoutc.codegen.cpu.kernel import CpuKernel
from layoutc.codegen.cpu.loops.register_tile import Tile, reduce_tile
from layoutc.codegen.cpu.machine import CACHE_LINE, Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div
from layoutc.codegen.tir.formulas import converted, dtype_of
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType
from layoutc.ops.axes import replace_at

Left = Callable[[Expr, Sequence[Expr]], Expr]  # of a row and a position in the depth
Right = Callable[[Sequence[Expr], Expr], Expr]  # of a position in the depth and a panel's column

_MAX_ROWS = {False: 8, True: 14}
_MAX_VECTORS = 8
_SLABS_IN_CACHE, _THIN_SLAB = 8, 32
_TILE_OVERHEAD = 25  # addresses, clearing, and the mispredicted end of the loop


@dataclass(frozen=True)
class Gemm(CpuKernel):
    """Tiles are `rows` by `columns`; a task multiplies a `block` of rows by one panel."""

    rows: int
    columns: int
    block: int

    def shape(self) -> Hashable:
        """What makes schedules of one kind, among which tuning wants variety."""
        return self.rows, self.columns

    def row_spans(self, code: Code, total: int, block: Expr) -> Iterator[Span]:
        tiles = self.block // self.rows
        return code.spans(total, self.rows, first=block * tiles, count=tiles)

    def fetching(self, panel: View, depth: int) -> Prefetch:
        """Of the panel that comes next."""
        pitch = CACHE_LINE // panel.type.dtype.numpy.itemsize
        lines = ceil_div(depth * self.columns, pitch * (self.block // self.rows))
        return Prefetch(panel.buffer, panel.base, lines, pitch)

    def multiply(
        self,
        code: Code,
        rows: Span,
        columns: int,
        depth: Sequence[int],
        left: Left,
        right: Right,
        prefetches: Sequence[Prefetch],
        is_padded: bool = False,
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Compute one tile, then loop over its rows, columns and sums.

        The tiles of a block share out the `prefetches`. If the panel `is_padded` to whole vectors,
        only whole ones are read.
        """
        sums = self._sums(code, rows, columns, depth, left, right, prefetches, is_padded)
        for row, column in code.tile(rows.size, columns, self.machine.lanes):
            yield rows.start + row, column, sums(row, column)

    def _sums(
        self,
        code: Code,
        rows: Span,
        columns: int,
        depth: Sequence[int],
        left: Left,
        right: Right,
        prefetches: Sequence[Prefetch],
        is_padded: bool,
    ) -> Tile:
        lanes, number = self.machine.lanes, rows.start % self.block // self.rows
        shares = [prefetch.for_tile(number) for prefetch in prefetches]
        return reduce_tile(
            code,
            (rows.size, ceil_div(columns, lanes) * lanes if is_padded else columns),
            self.machine.lanes,
            depth,
            lambda row, column, at: left(rows.start + row, at) * right(at, column),
            extend=partial(spread_over, shares),
        )

    def multiply_block(
        self,
        code: Code,
        routine: Routine,
        rows: int,
        block: Expr,
        columns: int,
        depth: Sequence[int],
        left: Left,
        right: Right,
        panel: View | None,
        is_padded: bool,
        pitch: int | None = None,
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """`multiply` for each tile of a block. A `panel` is fetched ahead.

        One too large to stay in cache beside the next is cut into slabs along its depth, and the
        block's sums wait in scratch space from slab to slab. With a `pitch`, its rows lie so many
        elements apart and share a few cache sets, so its slabs are thin.
        """
        axis = next((axis for axis, extent in enumerate(depth) if extent > 1), 0)
        slabs = self._slabs(depth[axis], math.prod(depth), panel) if panel else 1
        if pitch:
            slabs = depth[axis] // thin_slab(depth[axis])
        own = replace_at(depth, axis, depth[axis] // slabs)
        if panel and slabs > 1:
            dtype = SUM.accumulator_dtype(panel.type.dtype, slabs)
            type = TensorType.plain(dtype, (self.block, self.columns))
            waiting = routine.scratch(type, per_thread=True)
        with code.loop(slabs) as slab:

            def moved(at: Sequence[Expr]) -> Sequence[Expr]:
                return replace_at(at, axis, slab * own[axis] + at[axis])

            size, last = math.prod(own), slabs - 1
            ahead = panel and self.fetching(panel.shifted((slab + 1) * size * self.columns), size)
            for span in self.row_spans(code, rows, block):
                if panel and pitch:
                    ahead, tiles = None, self.block // self.rows
                    share = ceil_div(size, tiles)
                    first = (slab + 1) * size + span.start % self.block // self.rows * share
                    fetch_rows(code, panel.shifted(first * pitch), (share, columns), pitch)
                sums = self._sums(
                    code,
                    span,
                    columns,
                    own,
                    lambda row, at: left(row, moved(at)),
                    lambda at, column: right(moved(at), column),
                    [ahead] if ahead else [],
                    is_padded,
                )
                if slabs > 1:
                    held = waiting.at((span.start - block * self.block, 0))
                    sums = self._carried(code, sums, held, (span.size, columns), slab)
                with code.when(slab == last):
                    for row, column in code.tile(span.size, columns, self.machine.lanes):
                        yield span.start + row, column, sums(row, column)

    def _slabs(self, extent: int, depth: int, panel: View) -> int:
        nbytes = depth * self.columns * panel.type.dtype.numpy.itemsize
        fewest = ceil_div(nbytes, self.machine.l2_bytes // _SLABS_IN_CACHE)
        if self.block == self.rows or nbytes <= 2 * self.machine.l2_bytes // _SLABS_IN_CACHE:
            return 1
        counts = (count for count in range(fewest, 2 * fewest + 1) if extent % count == 0)
        return next(counts, extent if extent < fewest else 1)

    def _carried(
        self, code: Code, sums: Tile, held: View, shape: tuple[int, int], slab: Expr
    ) -> Tile:
        for condition, is_first in ((slab == 0, True), (slab > 0, False)):
            with code.when(condition):
                for at in code.tile(*shape, self.machine.lanes):
                    (own,) = converted([sums(*at)], held.type.dtype)
                    held.store(code, at, own if is_first else held[at] + own)
        return lambda *at: converted([held[at]], dtype_of(sums(*at)))[0]

    def arithmetic(self, rows: int, columns: int, depth: int) -> float:
        """The cycles for a product of these sizes, with its operands in cache."""
        total = 0.0
        for height, down in _pieces(rows, self.rows):
            for width, across in _pieces(columns, self.columns):
                step = _step_cycles(self.machine, height, ceil_div(width, self.machine.lanes))
                total += down * across * (depth * step + _TILE_OVERHEAD)
        return total

    def streaming(self, rows: int, columns: int, left_bytes: float, weight_bytes: float) -> float:
        """The cycles to bring both operands to the core, as often as the blocking needs them."""
        machine, blocks = self.machine, ceil_div(rows, self.block)
        weights = costs.cold(machine, weight_bytes)
        weights += costs.traffic(machine, (blocks - 1) * weight_bytes, resident=weight_bytes)
        again = (ceil_div(columns, self.columns) - 1) * left_bytes
        left = costs.traffic(machine, left_bytes)
        return weights + left + costs.traffic(machine, again, resident=left_bytes / blocks)


def thin_slab(depth: int) -> int:
    """The most rows that divide the depth and that a cache set can hold."""
    return max(rows for rows in range(1, _THIN_SLAB + 1) if depth % rows == 0)


def tile_shapes(
    machine: Machine, rows: int, columns: int, is_regular: bool
) -> Iterator[tuple[int, int]]:
    """The tiles that fit the registers and are worth trying on a product of this size.

    Unless the left operand `is_regular`, each row needs a general register for its address.
    """
    for vectors in range(1, min(_MAX_VECTORS, ceil_div(columns, machine.lanes)) + 1):
        # Beside the accumulators there are a row of the panel, and broadcast elements.
        spare = 1 if machine.registers <= 16 else 3
        tallest = min((machine.registers - vectors - spare) // vectors, _MAX_ROWS[is_regular], rows)
        if rows == 1:
            yield 1, vectors * machine.lanes
        elif vectors <= 4:
            heights = range(max(min(tallest - 2, 7), 1), tallest + 1)
            yield from ((height, vectors * machine.lanes) for height in heights)


def block_sizes(rows: int, tile_rows: int) -> list[int]:
    """Blocks of whole tiles that cut the rows evenly into 1, 2, 4, ... parts."""
    tiles = ceil_div(rows, tile_rows)
    counts = {ceil_div(tiles, 1 << shift) for shift in range(tiles.bit_length() + 1)}
    return [count * tile_rows for count in sorted(counts, reverse=True)]


def _pieces(extent: int, step: int) -> list[tuple[int, int]]:
    """The sizes that an extent is cut into, and how many there are of each."""
    return [(step, extent // step), (extent % step, int(extent % step > 0))]


def _step_cycles(machine: Machine, rows: int, vectors: int) -> float:
    """One step in the depth is bound by its ports, its issue, its weights or an FMA's latency."""
    fmas, loads = rows * vectors, rows + vectors
    issuing = (fmas + loads) / machine.issue_rate
    ports = max(fmas, loads) / machine.vector_ports
    streaming = 1.5 * vectors * machine.lanes * 4 / machine.l2_rate
    return max(ports, issuing, streaming, machine.fma_latency * 1.1) + 0.04 * rows + 0.1 * vectors
