"""The code of Winograd's three stages, for one block of tiles.

Transformed inputs and sums are indexed by block, position, tile within the block, and channel.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradProblem, is_interior
from layoutc.codegen.cpu.conv.channels import LINE
from layoutc.codegen.cpu.conv.winograd_transform import plane_size, tile_at, transform
from layoutc.codegen.cpu.gemm.base import CpuGemm
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct, SumLoop
from layoutc.codegen.cpu.gemm.prefetch import Prefetch
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Conv


class WinogradStages:
    """The input transform, the GEMMs and the output transform, for a kernel to put in launches."""

    def __init__(self, gemm: CpuGemm, tile: int, op: Conv, routine: Routine) -> None:
        self._gemm, self._routine, self._lanes = gemm, routine, gemm.machine.lanes
        self._data, weights, *_ = routine.inputs
        self._weights = weights.merged([[0], [2, 3], [1]])  # by filter, position and channel
        self._conv = ConvProblem.of(op, self._data.type, weights.type)
        self._problem = WinogradProblem(self._conv, tile)
        self._has_whole_lines = self._conv.group_inputs % LINE == 0
        self.inputs, self.outputs = self._conv.data.shape[1], self._conv.result.shape[1]
        self.positions = self._problem.positions
        self.blocks = ceil_div(self._problem.tiles, gemm.block_m)
        self.epilogue = CpuEpilogue(op, routine, self._lanes, slots=self.blocks)

    def planes(self, channels: int, per_thread: bool) -> View:
        """Scratch space in which each position's matrix is contiguous, as a GEMM likes it."""
        tiles = self._gemm.block_m
        shape = 1 if per_thread else self.blocks, self.positions, plane_size(tiles * channels)
        view = self._routine.scratch(TensorType.plain(DType.f32, shape), per_thread=per_thread)
        inner: tuple[tuple[Mode, ...], ...] = (Mode(tiles, channels),), (Mode(channels, 1),)
        if not per_thread and self._has_whole_lines:
            # A task transforms one line of channels, and so writes straight ahead at each position.
            inner = (Mode(tiles, LINE),), (Mode(channels // LINE, tiles * LINE), Mode(LINE, 1))
        return replace(view, strides=Strides((*view.strides.axes[:2], *inner)))

    def panel_sums(self) -> View:
        return self.planes(self._gemm.tile_n, per_thread=True)

    def launch_input_transform(self, inputs: View) -> None:
        grid = self.blocks, ceil_div(self.inputs, LINE)
        with self._routine.launch() as code, code.tasks(*grid) as (block, at):
            for line in code.spans(self.inputs, LINE, first=at, count=1):
                self.transform_inputs(code, block, line, inputs)

    def transform_inputs(self, code: Code, block: Expr, line: Span, inputs: View) -> None:
        """Transform one cache line's worth of channels, for each tile of a block."""
        for tile, sample, y, x in self._tiles_of(code, block):
            top, left = self._problem.input_corner(y, x)
            inside = is_interior(top, left, self._problem.side, *self._data.type.shape[2:])
            for span in code.spans(line.size, self._lanes):
                first = line.start + span.start
                origin, target = (sample, first, top, left), inputs.at((block, 0, tile, first))
                store = partial(self._store_input, code, target)
                for condition, checked in ((inside, ()), (tirx.Not(inside), (2, 3))):
                    with code.when(condition):
                        load = tile_at(self._data, origin, checked)
                        transform(code, self._problem.matrices.input, span.size, load, store)

    def finish_panel(self, code: Code, block: Expr, panel: Span, inputs: View, sums: View) -> None:
        """Multiply a block by one panel at every position, and transform the sums into outputs."""
        conv = self._conv
        group = panel.start // conv.group_outputs if conv.groups > 1 else 0
        with code.loop(self.positions) as position:
            own = inputs.at((block, position, 0, group * conv.group_inputs))
            for tile, column, total in self._multiply(code, block, panel, position, own):
                sums.store(code, (0, position, tile, column), total)
        self.transform_sums(code, block, panel, sums)

    def multiply_position(
        self, code: Code, block: Expr, position: Expr, inputs: View, sums: View
    ) -> None:
        """Multiply a block by every panel, while the next position's inputs are fetched."""
        gemm, own = self._gemm, inputs.at((block, position, 0, 0))
        tiles = gemm.tiles_per_block
        lines = ceil_div(gemm.tile_m * self.inputs // LINE, ceil_div(self.outputs, gemm.tile_n))
        for panel in code.spans(self.outputs, gemm.tile_n):
            upcoming = inputs.at((block, position + 1, 0, 0)).base
            ahead = Prefetch(inputs.buffer, upcoming, lines, LINE)
            ahead = ahead.for_tile(panel.start // gemm.tile_n * tiles)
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
        size = self._gemm.block_m
        with code.loop(tirx.min(index(self._problem.tiles) - block * size, size)) as tile:
            sample, y, x = self._problem.output_corner(block * size + tile)
            yield tile, sample, index(y), index(x)

    def _store_input(
        self, code: Code, target: View, row: Expr, column: int, lane: Expr, value: Expr
    ) -> None:
        target.shifted(lane).store(code, (0, row * self._problem.side + column, 0, 0), value)

    def _multiply(
        self,
        code: Code,
        block: Expr,
        panel: Span,
        position: Expr,
        inputs: View,
        *ahead: Prefetch,
    ) -> SumLoop:
        """Loop over the block's tiles, the panel's columns and their sums."""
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
        for tile, column, total in loop.multiply(product, [next_panel, *ahead]):
            yield tile - first, column, total

    def _write_tile(
        self, code: Code, sums: View, lanes: int, channel: Expr, sample: Expr, y: Expr, x: Expr
    ) -> None:
        tile, (height, width) = self._problem.tile, self._conv.result.shape[2:]

        def load(row: Expr, column: Expr, lane: Expr) -> Expr:
            return sums.shifted(lane)[0, row * self._problem.side + column, 0, 0]

        def store(row: Expr, column: int, lane: Expr, value: Expr) -> None:
            may_overhang = 0 < width % tile <= column if is_fixed(width % tile) else column > 0
            checks = [x + column < width] if may_overhang else []
            with code.when(*checks):
                self.epilogue.store(code, (sample, channel + lane, y + row, x + column), value)

        rows = tirx.min(height - y, tile) if height % tile != 0 else tile
        transform(code, self._problem.matrices.output, lanes, load, store, rows)
