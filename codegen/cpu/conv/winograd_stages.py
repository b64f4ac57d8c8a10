"""The code of Winograd's three stages, for one block of tiles.

Transformed inputs and sums are indexed by block, position, tile within the block, and channel.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradAxis, WinogradProblem
from layoutc.codegen.cpu.conv.winograd_transform import tile_at, tile_into, transform
from layoutc.codegen.cpu.gemm.base import CpuGemm
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct, SumLoop, SumTile
from layoutc.codegen.cpu.gemm.prefetch import Prefetch, fetch
from layoutc.codegen.cpu.machine import CACHE_LINE, LINE, odd_lines
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div, index
from layoutc.codegen.tir.strides import Mode, Strides, merged_type
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import is_fixed, usual
from layoutc.ops import Convolution


class WinogradStages:
    """The input transform, the GEMMs and the output transform, for a kernel to put in launches."""

    input_dtype = sum_dtype = DType.f32

    def __init__(self, gemm: CpuGemm, tile: int, op: Convolution, routine: Routine) -> None:
        self._gemm, self._routine, self._lanes = gemm, routine, gemm.machine.lanes
        data, weights, *_ = routine.inputs
        self._conv = ConvProblem.of(op, data.type, weights.type)
        spatial = range(2, data.type.rank)
        self._weights = weights.merged([[0], spatial, [1]])  # by filter, position and channel
        as_images = [[0], [1], spatial[:-1], spatial[-1:]]
        self._data = replace(data.merged(as_images), type=merged_type(data.type, as_images))
        self._problem = WinogradProblem(self._conv, tile)
        self._matrices = tuple(axis.matrices for axis in self._problem.axes)
        self._padding = op.padding
        self.line = CACHE_LINE // self.input_dtype.numpy.itemsize  # of transformed inputs
        self._has_whole_lines = self._conv.group_inputs % self.line == 0
        self.inputs, self.outputs = self._conv.data.shape[1], self._conv.result.shape[1]
        self.positions = self._problem.positions
        self.blocks = ceil_div(self._problem.tiles, gemm.block_m)
        self.epilogue = CpuEpilogue(op, routine, self._lanes, self.blocks, as_images)

    def planes(self, channels: int, per_thread: bool, dtype: DType = DType.f32) -> View:
        """Scratch space in which each position's matrix is contiguous, as a GEMM likes it."""
        tiles, line = self._gemm.block_m, CACHE_LINE // dtype.numpy.itemsize
        shape = 1 if per_thread else self.blocks, self.positions, odd_lines(tiles * channels, line)
        view = self._routine.scratch(TensorType.plain(dtype, shape), per_thread=per_thread)
        inner: tuple[tuple[Mode, ...], ...] = (Mode(tiles, channels),), (Mode(channels, 1),)
        if not per_thread and self._has_whole_lines:
            # A task transforms one line of channels, and so writes straight ahead at each position.
            inner = (Mode(tiles, line),), (Mode(channels // line, tiles * line), Mode(line, 1))
        return replace(view, strides=Strides((*view.strides.axes[:2], *inner)))

    def input_planes(self, per_thread: bool) -> View:
        return self.planes(self.inputs, per_thread, self.input_dtype)

    def panel_sums(self) -> View:
        return self.planes(self._gemm.tile_n, per_thread=True, dtype=self.sum_dtype)

    def launch_input_transform(self, inputs: View) -> None:
        grid = self.blocks, ceil_div(self.inputs, self.line)
        with self._routine.launch() as code, code.tasks(*grid) as (block, at):
            for line in code.spans(self.inputs, self.line, first=at, count=1):
                self.transform_inputs(code, block, line, inputs)

    def transform_inputs(self, code: Code, block: Expr, line: Span, inputs: View) -> None:
        """Transform one cache line's worth of channels, for each tile of a block."""
        (down, across), (height, width) = self._problem.axes, self._data.type.shape[2:]
        dilations = down.window.dilation, across.window.dilation
        for tile, sample, y, x in self._tiles_of(code, block):
            top, left = self._problem.input_corner(y, x)
            inside = tirx.all(
                top >= 0, top + down.reach <= height, left >= 0, left + across.reach <= width
            )
            for span in code.spans(line.size, self._lanes * self.line // LINE):
                first = line.start + span.start
                origin, target = (sample, first, top, left), inputs.at((block, 0, tile, first))
                store = partial(self._store_input, code, target)
                for condition, checked in ((inside, ()), (tirx.Not(inside), (2, 3))):
                    with code.when(condition):
                        load = tile_at(self._data, origin, checked, dilations, self._padding)
                        vertical, horizontal = (x.input for x in self._matrices)
                        transform(
                            code,
                            vertical,
                            span.size,
                            load,
                            store,
                            None,
                            horizontal,
                            self.input_dtype,
                        )

    def finish_panel(
        self, code: Code, block: Expr, panel: Span, inputs: View, sums: View, is_fused: bool = False
    ) -> None:
        """Multiply a block by one panel at every position, and transform the sums into outputs."""
        conv = self._conv
        group = panel.start // conv.group_outputs if conv.groups > 1 else 0
        with code.loop(self.positions) as position:
            self.prefetch_result(code, block, position, panel)
            if is_fused:
                with code.when(index(panel.start) == 0):
                    self.prefetch_data(code, block + 1, position)
            own = inputs.at((block, position, 0, group * conv.group_inputs))
            for totals in self._multiply(code, block, panel, position, own):
                self._store_sums(code, block, totals, sums.at((0, position, 0, 0)), 0)
        self.transform_sums(code, block, panel, sums)

    def prefetch_data(self, code: Code, block: Expr, position: Expr) -> None:
        """One position's share of what a block reads. A GEMM then hides the wait for it."""
        if self._is_worth_prefetching(self._data):
            down, _ = self._problem.axes
            for sample, y, x, row in self._share_of_rows(code, block, position, down.side):
                top, left = self._problem.input_corner(y, x)
                corner = sample, top + row * down.window.dilation, left
                self._fetch_row(code, self._data, corner, Span(0, self.inputs))

    def prefetch_result(self, code: Code, block: Expr, position: Expr, channels: Span) -> None:
        """Likewise the lines that the block will write, which the core must first own."""
        result, (down, _) = self.epilogue.result, self._problem.axes
        if self._is_worth_prefetching(result):
            for sample, y, x, row in self._share_of_rows(code, block, position, down.tile):
                self._fetch_row(code, result, (sample, y + row * down.window.dilation, x), channels)

    def multiply_position(
        self, code: Code, block: Expr, position: Expr, inputs: View, sums: View
    ) -> None:
        """Multiply a block by every panel, while the next position's inputs are fetched."""
        own = inputs.at((block, position, 0, 0))
        for panel in code.spans(self.outputs, self._gemm.tile_n):
            ahead = self._next_position(inputs, block, position, panel)
            target = sums.at((block, position, 0, 0))
            for totals in self._multiply(code, block, panel, position, own, ahead):
                self._store_sums(code, block, totals, target, panel.start)

    def transform_sums(self, code: Code, block: Expr, channels: Span, sums: View) -> None:
        """`sums` starts at the block, and at the first of the channels."""
        self.epilogue.open(code, block, channels.start, channels.size)
        for tile, *corner in self._tiles_of(code, block):
            for span in code.spans(channels.size, self._lanes):
                own, channel = sums.at((0, 0, tile, span.start)), channels.start + span.start
                self._write_tile(code, own, span.size, channel, *corner)

    def _is_worth_prefetching(self, images: View) -> bool:
        is_large = usual(images.type.nbytes) > self._gemm.machine.l2_bytes / 2
        return is_large and images.strides.is_contiguous(1)

    def _share_of_rows(
        self, code: Code, block: Expr, position: Expr, rows: int
    ) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """Loop over a position's part of a block's tiles, and over so many rows of each."""
        size = self._gemm.block_m
        count = ceil_div(size * rows, self.positions)
        with code.when(index(position * count) < size * rows), code.loop(count) as number:
            at = code.let(position * count + number)
            sample, y, x = self._problem.output_corner(block * size + at // rows)
            yield code.let(index(sample)), code.let(index(y)), code.let(index(x)), at % rows

    def _fetch_row(self, code: Code, images: View, corner: Index, channels: Span) -> None:
        """A tile's width of it, once for each cache line."""
        (sample, y, x), (_, across) = corner, self._problem.axes
        line = CACHE_LINE // images.type.itemsize
        step = min(images.type.layout.block(1), line) if images.type.layout.blocks else line
        for span in code.spans(channels.size, step):
            for column in range(0, across.tile, line // step):
                at = sample, channels.start + span.start, y, x + column * across.window.dilation
                fetch(code, images[at])

    def _next_position(self, inputs: View, block: Expr, position: Expr, panel: Span) -> Prefetch:
        """A panel's share of the inputs at the position after this one."""
        gemm, upcoming = self._gemm, inputs.at((block, position + 1, 0, 0)).base
        lines = ceil_div(gemm.tile_m * self.inputs // LINE, ceil_div(self.outputs, gemm.tile_n))
        ahead = Prefetch(inputs.buffer, upcoming, lines, LINE)
        return ahead.for_tile(panel.start // gemm.tile_n * gemm.tiles_per_block)

    def _tiles_of(self, code: Code, block: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """Loop over a block's tiles: each one's number in the block, sample, row and column."""
        size = self._gemm.block_m
        with code.loop(tirx.min(index(self._problem.tiles) - block * size, size)) as tile:
            sample, y, x = self._problem.output_corner(block * size + tile)
            yield tile, sample, index(y), index(x)

    def _store_input(
        self, code: Code, target: View, row: Expr, column: int, lane: Expr, value: Expr
    ) -> None:
        position = row * self._problem.axes[1].side + column
        target.shifted(lane).store(code, (0, position, 0, 0), value)

    def _multiply(
        self,
        code: Code,
        block: Expr,
        panel: Span,
        position: Expr,
        inputs: View,
        *ahead: Prefetch,
    ) -> SumLoop:
        gemm, channels, first = self._gemm, self._conv.group_inputs, block * self._gemm.block_m
        filters = self._weights.at((panel.start, position, 0))
        run = LINE if len(inputs.strides.axes[-1]) > 1 else channels  # that lie side by side
        product = PanelProduct(
            a=lambda tile, k: inputs[0, 0, tile - first, k[0] * run + k[1]],
            b=lambda k, column: filters.shifted(column)[0, 0, k[0] * run + k[1]],
            n=panel.size,
            k_extents=[channels // run, run],
            is_padded=True,
        )
        loop = MainLoop(gemm, code, self._routine, self._problem.tiles, block)
        next_panel = loop.prefetch_of(filters.shifted(channels * gemm.tile_n), channels)
        return loop.multiply(product, [next_panel, *ahead])

    def _store_sums(
        self, code: Code, block: Expr, totals: SumTile, target: View, first_channel: Expr
    ) -> None:
        """Vector by vector, since TVM cannot tell that none of a panel's straddles two lines."""
        first_tile = totals.rows.start - block * self._gemm.block_m
        for row, start in itertools.product(
            range(totals.rows.size), range(0, totals.n, self._lanes)
        ):
            vector = target.at((0, 0, first_tile + row, first_channel + start))
            for lane in code.vectors(min(self._lanes, totals.n - start), self._lanes):
                vector.shifted(lane).store(code, (0, 0, 0, 0), totals.sums(row, start + lane))

    def _write_tile(
        self, code: Code, sums: View, lanes: int, channel: Expr, sample: Expr, y: Expr, x: Expr
    ) -> None:
        down, across = self._problem.axes
        step_y, step_x = down.window.dilation, across.window.dilation

        def load(row: Expr, column: Expr, lane: Expr) -> Expr:
            return sums.shifted(lane)[0, row * across.side + column, 0, 0]

        def store(row: Expr, column: int, lane: Expr, value: Expr) -> None:
            at = sample, channel + lane, y + row * step_y, x + column * step_x
            with code.when(*[at[3] < across.outputs] * _may_overhang(across, column)):
                self.epilogue.store(code, at, self._output(value))

        rows, matrices, dtype = down.tile, [x.output for x in self._matrices], self.sum_dtype
        if _may_overhang(down, down.tile - 1):
            rows = tirx.min((down.outputs - y + (step_y - 1)) // step_y, down.tile)
        if not self.epilogue.is_long:
            transform(code, matrices[0], lanes, load, store, rows, matrices[1], dtype)
            return

        # A long epilogue takes each whole row as a tile.
        held = View.local(code, TensorType.plain(dtype, (1, 1, down.tile, across.tile, lanes)))
        held = held.merged([[0], [1, 4], [2], [3]])
        transform(code, matrices[0], lanes, load, tile_into(code, held), rows, matrices[1], dtype)
        is_whole = index(x + (across.tile - 1) * step_x) < across.outputs
        with code.when(is_whole), code.loop(rows) as row:
            self.epilogue.store_tile(
                code,
                (across.tile, lanes),
                lambda column, lane: (
                    sample,
                    channel + lane,
                    y + row * step_y,
                    x + column * step_x,
                ),
                lambda column, lane: self._output(held[0, lane, row, column]),
            )
        columns = (across.outputs - x + (step_x - 1)) // step_x
        with code.when(tirx.Not(is_whole)), code.loops([rows, columns]) as (row, column):
            for lane in code.vectors(lanes, lanes):
                at = sample, channel + lane, y + row * step_y, x + column * step_x
                self.epilogue.store(code, at, self._output(held[0, lane, row, column]))

    def _output(self, value: Expr) -> Expr:
        """The conv's sum, given the output transform's result."""
        return value


def _may_overhang(axis: WinogradAxis, output: int) -> bool:
    """Whether that output of some tile lies beyond the result."""
    dilation = axis.window.dilation
    rest = axis.outputs % (axis.tile * dilation)
    last = (output + 1) * dilation - 1  # among the tiles that interleave
    return 0 < rest <= last if is_fixed(rest) else last > 0
