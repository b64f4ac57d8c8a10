"""The code of Winograd's three stages, for one block of tiles.

Transformed inputs and sums are indexed by block, position, tile within the block, and channel.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tvm import tirx

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.cpu.conv.winograd_transform import tile_at, transform
from layoutc.codegen.cpu.gemm.epilogue import Epilogue
from layoutc.codegen.cpu.gemm.main_loop import Gemm
from layoutc.codegen.cpu.gemm.prefetch import Prefetch
from layoutc.codegen.cpu.machine import CACHE_LINE
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index, unflatten
from layoutc.codegen.tir.strides import Digit, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ops import Conv
from layoutc.ops.winograd import transforms

LINE = CACHE_LINE // 4  # the channels in a cache line


class Stages:
    def __init__(self, gemm: Gemm, tile: int, op: Conv, routine: Routine) -> None:
        self._gemm, self._tile, self._routine, self._lanes = gemm, tile, routine, gemm.machine.lanes
        self._data, weights, *_ = routine.inputs
        self._weights = weights.merged([[0], [2, 3], [1]])
        self._geometry = geometry = Geometry.of(op, self._data.type, weights.type)
        self._matrices = transforms(tile, geometry.winograd_taps)
        self._side, self._tiles = len(self._matrices.input), geometry.tile_count(tile)
        self.inputs, self.outputs = geometry.data.shape[1], geometry.result.shape[1]
        self.positions, self.blocks = self._side**2, ceil_div(self._tiles, gemm.block)
        self._has_whole_lines = geometry.group_inputs % LINE == 0
        self.epilogue = Epilogue(op, routine, self._lanes, slots=self.blocks)

    def planes(self, channels: int, per_thread: bool) -> View:
        """Scratch space in which each position's matrix is contiguous, as products like it.

        Each starts one cache line later than it might, or all would share a cache set.
        """
        tiles = self._gemm.block
        plane = (ceil_div(tiles * channels, LINE) | 1) * LINE
        shape = 1 if per_thread else self.blocks, self.positions, plane
        view = self._routine.scratch(TensorType.plain(DType.f32, shape), per_thread=per_thread)
        inner: tuple[tuple[Digit, ...], ...] = (Digit(tiles, channels),), (Digit(channels, 1),)
        if not per_thread and self._has_whole_lines:
            # A task transforms one line of channels, and so writes straight ahead at each position.
            inner = (Digit(tiles, LINE),), (Digit(channels // LINE, tiles * LINE), Digit(LINE, 1))
        return replace(view, strides=Strides((*view.strides.axes[:2], *inner)))

    def panel_sums(self) -> View:
        return self.planes(self._gemm.columns, per_thread=True)

    def launch_input_transform(self, inputs: View) -> None:
        grid = self.blocks, ceil_div(self.inputs, LINE)
        with self._routine.launch() as code, code.tasks(*grid) as (block, at):
            for line in code.spans(self.inputs, LINE, first=at, count=1):
                self.transform_inputs(code, block, line, inputs)

    def transform_inputs(self, code: Code, block: Expr, line: Span, inputs: View) -> None:
        """Transform one cache line's worth of channels, for each tile of a block."""
        (above, _), (before, _) = self._geometry.pads[2:]
        side, (height, width) = self._side, self._data.type.shape[2:]
        for tile, sample, y, x in self._tiles_of(code, block):
            top, left = y - above, x - before
            inside = tirx.all(top >= 0, top + side <= height, left >= 0, left + side <= width)
            for span in code.spans(line.size, self._lanes):
                first = line.start + span.start
                origin, target = (sample, first, top, left), inputs.at((block, 0, tile, first))
                store = partial(self._store_input, code, target)
                for condition, checked in ((inside, ()), (tirx.Not(inside), (2, 3))):
                    with code.when(condition):
                        load = tile_at(self._data, origin, checked)
                        transform(code, self._matrices.input, span.size, load, store)

    def finish_panel(self, code: Code, block: Expr, panel: Span, inputs: View, sums: View) -> None:
        """Multiply a block by one panel at every position, and transform the sums into outputs."""
        geometry = self._geometry
        group = panel.start // geometry.group_outputs if geometry.groups > 1 else 0
        with code.loop(self.positions) as position:
            own = inputs.at((block, position, 0, group * geometry.group_inputs))
            for tile, column, total in self._multiply(code, block, panel, position, own):
                sums.store(code, (0, position, tile, column), total)
        self.transform_sums(code, block, panel, sums)

    def multiply_position(
        self, code: Code, block: Expr, position: Expr, inputs: View, sums: View
    ) -> None:
        """Multiply a block by every panel, while the next position's inputs are fetched."""
        gemm, own = self._gemm, inputs.at((block, position, 0, 0))
        tiles = gemm.block // gemm.rows
        lines = ceil_div(gemm.rows * self.inputs // LINE, ceil_div(self.outputs, gemm.columns))
        for panel in code.spans(self.outputs, gemm.columns):
            upcoming = inputs.at((block, position + 1, 0, 0)).base
            ahead = Prefetch(inputs.buffer, upcoming, lines, LINE)
            ahead = ahead.for_tile(panel.start // gemm.columns * tiles)
            target = sums.at((block, position, 0, 0))
            for tile, column, total in self._multiply(code, block, panel, position, own, ahead):
                target.store(code, (0, 0, tile, panel.start + column), total)

    def transform_sums(self, code: Code, block: Expr, channels: Span, sums: View) -> None:
        """`sums` starts at the block, and at the first of the channels."""
        self.epilogue.open(code, block, channels.start, channels.size)
        for tile, *corner in self._tiles_of(code, block):
            for span in code.spans(channels.size, self._lanes):
                own, channel = sums.at((0, 0, tile, span.start)), channels.start + span.start
                self._write_tile(code, own, span.size, channel, *corner)

    def _tiles_of(self, code: Code, block: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """Loop over a block's tiles: each one's number in the block, sample, row and column."""
        size, grid = self._gemm.block, self._geometry.tile_grid(self._tile)
        with code.loop(tirx.min(index(self._tiles) - block * size, size)) as tile:
            sample, down, across = unflatten(block * size + tile, grid)
            yield tile, sample, index(down * self._tile), index(across * self._tile)

    def _store_input(
        self, code: Code, target: View, row: Expr, column: int, lane: Expr, value: Expr
    ) -> None:
        target.shifted(lane).store(code, (0, row * self._side + column, 0, 0), value)

    def _multiply(
        self,
        code: Code,
        block: Expr,
        panel: Span,
        position: Expr,
        inputs: View,
        *ahead: Prefetch,
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Loop over the block's tiles, the panel's columns and their sums."""
        gemm, depth, first = self._gemm, self._geometry.group_inputs, block * self._gemm.block
        filters = self._weights.at((panel.start, position, 0))
        run = LINE if len(inputs.strides.axes[-1]) > 1 else depth
        upcoming = gemm.fetching(filters.shifted(depth * gemm.columns), depth)
        for rows in gemm.row_spans(code, self._tiles, block):
            for tile, column, total in gemm.multiply(
                code,
                rows,
                panel.size,
                [depth // run, run],
                left=lambda tile, at: inputs[0, 0, tile - first, at[0] * run + at[1]],
                right=lambda at, column: filters.shifted(column)[0, 0, at[0] * run + at[1]],
                prefetches=[upcoming, *ahead],
                is_padded=True,
            ):
                yield tile - first, column, total

    def _write_tile(
        self, code: Code, sums: View, lanes: int, channel: Expr, sample: Expr, y: Expr, x: Expr
    ) -> None:
        tile, (height, width) = self._tile, self._geometry.result.shape[2:]

        def load(row: Expr, column: Expr, lane: Expr) -> Expr:
            return sums.shifted(lane)[0, row * self._side + column, 0, 0]

        def store(row: Expr, column: int, lane: Expr, value: Expr) -> None:
            may_overhang = 0 < width % tile <= column
            with code.when(*[x + column < width] * may_overhang):
                self.epilogue.store(code, (sample, channel + lane, y + row, x + column), value)

        rows = tirx.min(height - y, tile) if height % tile else tile
        transform(code, self._matrices.output, lanes, load, store, rows)
