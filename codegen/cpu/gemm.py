"""The matrix product behind dense layers and direct, lowered and Winograd convolution.

Rows are pixels or samples, and each element of the left operand is broadcast, so it may lie in
any layout. Columns are output channels, in vectors; the weights are packed in panels as wide as
a tile, and each panel is read from front to back.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.code import Code, Expr, Span, ceil_div
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.prefetch import Prefetch
from layoutc.codegen.cpu.register_tile import reduce_tile
from layoutc.codegen.view import View

Left = Callable[[Expr, Sequence[Expr]], Expr]  # of a row and a position in the depth
Right = Callable[[Sequence[Expr], Expr], Expr]  # of a position in the depth and a panel's column

_MAX_ROWS = 8  # each row may need a general register for its address
_MAX_VECTORS = 8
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

    def multiply(
        self,
        code: Code,
        rows: Span,
        columns: int,
        depth: Sequence[int],
        left: Left,
        right: Right,
        upcoming: View | None,
        is_padded: bool = False,
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Compute one tile, then loop over its rows, columns and sums.

        `upcoming` is the next panel. The tiles of a block share out the fetching of it. If the
        panel `is_padded` to whole vectors, only whole ones are read.
        """
        prefetch, lanes = None, self.machine.lanes
        if upcoming:
            share = ceil_div(math.prod(depth) * self.columns, self.block // self.rows)
            start = upcoming.base + rows.start % self.block // self.rows * share
            prefetch = Prefetch(upcoming.buffer, start, share).spread_over
        sums = reduce_tile(
            code,
            (rows.size, ceil_div(columns, lanes) * lanes if is_padded else columns),
            self.machine.lanes,
            depth,
            lambda row, column, at: left(rows.start + row, at) * right(at, column),
            extend=prefetch,
        )
        for row, column in code.tile(rows.size, columns, self.machine.lanes):
            yield rows.start + row, column, sums(row, column)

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


def tile_shapes(machine: Machine, rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """The tiles that fit the registers and are worth trying on a product of this size."""
    for vectors in range(1, min(_MAX_VECTORS, ceil_div(columns, machine.lanes)) + 1):
        # Beside the accumulators there are a row of the panel and one broadcast element.
        tallest = min((machine.registers - vectors - 1) // vectors, _MAX_ROWS, rows)
        if rows == 1:
            yield 1, vectors * machine.lanes
        elif vectors <= 4:
            yield from (
                (h, vectors * machine.lanes) for h in range(max(tallest - 2, 1), tallest + 1)
            )


def block_sizes(rows: int, tile_rows: int) -> list[int]:
    """Blocks of whole tiles that cut the rows evenly into 1, 2, 4, ... parts."""
    tiles = ceil_div(rows, tile_rows)
    counts = {ceil_div(tiles, 1 << shift) for shift in range(tiles.bit_length() + 1)}
    return [count * tile_rows for count in sorted(counts, reverse=True)]


def _pieces(extent: int, step: int) -> list[tuple[int, int]]:
    """The sizes that an extent is cut into, and how many there are of each."""
    return [(step, extent // step), (extent % step, int(extent % step > 0))]


def _step_cycles(machine: Machine, rows: int, vectors: int) -> float:
    """One step in the depth is bound by its FMAs, its loads, or the latency of one FMA."""
    fmas, loads = rows * vectors / machine.vector_ports, (rows + vectors) / machine.vector_ports
    return max(fmas, loads, machine.fma_latency * 1.1) + 0.03 * rows + 0.12 * vectors
