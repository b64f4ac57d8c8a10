"""3×3 convolution by Winograd's minimal filtering.

Each tile of the input is transformed; at each of its positions a matrix product sums over
channels; and the sums are transformed back, straight into the epilogue.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from tvm import tirx

from layoutc.codegen.code import Code, Expr, Span, ceil_div, index, unflatten
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.epilogue import Epilogue, epilogue_cost
from layoutc.codegen.cpu.gemm import Gemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.kernel import CpuMenu
from layoutc.codegen.cpu.machine import CACHE_LINE
from layoutc.codegen.cpu.winograd_transform import transform, transform_cycles
from layoutc.codegen.formulas import constant
from layoutc.codegen.geometry import Geometry
from layoutc.codegen.menu import epilogue_layouts
from layoutc.codegen.routine import Routine
from layoutc.codegen.strides import Digit, Strides
from layoutc.codegen.view import View
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import Conv, WinogradWeights
from layoutc.ops.winograd import POINTS, TAPS, Matrix, transforms
from layoutc.passes.selection import Candidate

_ITEMSIZE = 4
_LINE = CACHE_LINE // _ITEMSIZE


@dataclass(frozen=True)
class Winograd(Gemm):
    """Rows are tiles of `tile` by `tile` outputs.

    If `fused`, a task takes a block of tiles through all three stages within its own cache, and
    reads all the weights to do so. If not, one launch transforms the whole input, and a task of
    the next takes a block and one panel, which suits weights that outweigh the image.
    """

    name = "winograd"
    ops = (Conv,)

    tile: int
    fused: int

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        geometry, machine = Geometry.of(op, *node.input_types[:2]), menu.machine
        if not menu.choices.winograd or not geometry.suits_winograd:
            return
        if node.inputs[1].constant is None or geometry.data.dtype is not DType.f32:
            return
        for tile in POINTS:
            tiles = geometry.tile_count(tile)
            kernels = [
                cls(machine, rows, columns, block, tile, fused)
                for rows, columns in tile_shapes(machine, tiles, geometry.group_outputs)
                if geometry.panel_block(columns) == columns
                for block in sorted(
                    {*block_sizes(tiles, rows), *range(rows, min(tiles, 6 * rows), rows)}
                )
                for fused in (0, 1)
            ]
            for kernel in menu.shortlist(kernels, lambda x: x._cost(geometry), cls.shape):
                yield from kernel._offers(op, node, menu, geometry)

    def shape(self) -> Hashable:
        return self.fused

    def _offers(
        self, op: Conv, node: Node, menu: CpuMenu, geometry: Geometry
    ) -> Iterator[Candidate]:
        weights, base = Layout((0, 2, 3, 1), ((0, self.columns),)), self._cost(geometry)
        gathered = geometry.tile_count(self.tile) * self._positions * geometry.data.shape[1]
        for data in menu.types(geometry.data):
            reading = 0 if Strides.of(data).is_contiguous(1) else gathered * costs.SCATTER * 1.5
            for result in menu.types(geometry.result):
                extras, results = epilogue_layouts(node, result.layout)
                writing = epilogue_cost(self.machine, op, node, geometry.stores_vectors(result))
                yield replace(
                    self.offer([data.layout, weights, *extras], results, base + reading + writing),
                    op=replace(op, winograd=self.tile),
                    prepare=((1, WinogradWeights(self.tile)),),
                )

    def lower(self, op: Conv, routine: Routine) -> None:
        stages = _Stages(self, op, routine)
        blocks, channels = stages.blocks, stages.geometry.data.shape[1]
        panels = ceil_div(stages.geometry.result.shape[1], self.columns)
        if self.fused:
            with routine.launch() as code, code.tasks(blocks) as (block,):
                for line in code.spans(channels, _LINE):
                    stages.transform_input(code, block, line)
                stages.finish_panels(code, block, first=0, count=panels)
        else:
            with (
                routine.launch() as code,
                code.tasks(blocks, ceil_div(channels, _LINE)) as (block, at),
            ):
                for line in code.spans(channels, _LINE, first=at, count=1):
                    stages.transform_input(code, block, line)
            with routine.launch() as code, code.tasks(blocks, panels) as (block, panel):
                stages.finish_panels(code, block, first=panel, count=1)
        stages.epilogue.finish()

    @property
    def _positions(self) -> int:
        return (self.tile + TAPS - 1) ** 2

    def _cost(self, geometry: Geometry) -> float:
        machine, matrices = self.machine, transforms(self.tile)
        tiles, depth = geometry.tile_count(self.tile), geometry.group_inputs
        inputs, outputs = geometry.data.shape[1], geometry.result.shape[1]
        blocks, panels = ceil_div(tiles, self.block), ceil_div(outputs, self.columns)

        def nbytes(rows: int, columns: int) -> int:
            return self._positions * rows * columns * _ITEMSIZE

        def transforming(matrix: Matrix, channels: int) -> float:
            return tiles * ceil_div(channels, machine.lanes) * transform_cycles(matrix)

        # What a task returns to: its sums, and its block of the input.
        sums = nbytes(self.block, self.columns)
        resident = 0.7 * (sums + nbytes(self.block, inputs))
        weights = nbytes(depth, outputs)
        memory = costs.cold(machine, weights)
        memory += costs.traffic(machine, (blocks - 1) * weights, resident=weights + resident)
        memory += costs.traffic(machine, panels * nbytes(tiles, depth), resident=resident)
        products = costs.overlapped(
            self._positions * self.arithmetic(tiles, outputs, depth), memory
        )

        before = transforming(matrices.input, inputs) + costs.traffic(machine, geometry.data.nbytes)
        written = nbytes(tiles, inputs)
        before += costs.traffic(machine, written, resident=resident if self.fused else 2 * written)
        after = transforming(matrices.output, outputs)
        after += costs.traffic(machine, 2 * nbytes(tiles, outputs), resident=1.5 * sums)
        if self.fused:
            return costs.launch(before + products + after, blocks)
        first = costs.launch(
            before + costs.traffic(machine, written), blocks * ceil_div(inputs, _LINE)
        )
        return first + costs.launch(products + after, blocks * panels)


class _Stages:
    """Writes the three stages for one block of tiles."""

    def __init__(self, kernel: Winograd, op: Conv, routine: Routine) -> None:
        self.kernel, self.lanes = kernel, kernel.machine.lanes
        self.data, self.weights, *_ = routine.inputs
        self.geometry = Geometry.of(op, self.data.type, self.weights.type)
        self.side = kernel.tile + TAPS - 1
        self.tiles = self.geometry.tile_count(kernel.tile)
        self.blocks = ceil_div(self.tiles, kernel.block)
        self.epilogue = Epilogue(op, routine, self.lanes, slots=self.blocks)
        kept, channels = 1 if kernel.fused else self.blocks, self.data.type.shape[1]
        self.inputs = self._scratch(routine, kept, channels, per_thread=bool(kernel.fused))
        self.sums = self._scratch(routine, 1, kernel.columns, per_thread=True)

    def _scratch(self, routine: Routine, blocks: int, channels: int, per_thread: bool) -> View:
        """Indexed by block, position, tile within the block, and channel.

        Each position starts one cache line later than it might, or all would share a cache set.
        """
        tiles, positions = self.kernel.block, self.side**2
        plane = (ceil_div(tiles * channels, _LINE) | 1) * _LINE
        view = routine.scratch(
            TensorType.plain(DType.f32, (blocks, positions, plane)), per_thread=per_thread
        )
        inner = (Digit(tiles, channels),), (Digit(channels, 1),)
        return replace(view, strides=Strides((*view.strides.axes[:2], *inner)))

    def _tiles_of(self, code: Code, block: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """Loop over a block's tiles: each one's number in the block, sample, row and column."""
        size, grid = self.kernel.block, self.geometry.tile_grid(self.kernel.tile)
        with code.loop(tirx.min(index(self.tiles) - block * size, size)) as tile:
            sample, down, across = unflatten(block * size + tile, grid)
            yield tile, sample, index(down * self.kernel.tile), index(across * self.kernel.tile)

    def transform_input(self, code: Code, block: Expr, line: Span) -> None:
        """Transform one cache line's worth of channels, for each tile of a block."""
        (above, _), (before, _) = self.geometry.pads[2:]
        height, width = self.data.type.shape[2:]
        for tile, sample, y, x in self._tiles_of(code, block):
            top, left = y - above, x - before
            inside = tirx.all(
                top >= 0, top + self.side <= height, left >= 0, left + self.side <= width
            )
            for span in code.spans(line.size, self.lanes):
                first = line.start + span.start
                origin, target = (sample, first, top, left), self.inputs.at((block, 0, tile, first))
                with code.when(inside):
                    self._transform_tile(code, origin, span.size, target, checked=())
                with code.when(tirx.Not(inside)):
                    self._transform_tile(code, origin, span.size, target, checked=(2, 3))

    def _transform_tile(
        self,
        code: Code,
        origin: tuple[Expr, ...],
        lanes: int,
        target: View,
        checked: tuple[int, ...],
    ) -> None:
        sample, channel, top, left = origin

        def load(row: Expr, column: Expr, lane: Expr) -> Expr:
            position = sample, channel + lane, top + row, left + column
            return self.data.load_or(constant(0, DType.f32), position, checked)

        def store(row: Expr, column: int, lane: Expr, value: Expr) -> None:
            target.store(code, (0, row * self.side + column, 0, lane), value)

        transform(code, transforms(self.kernel.tile).input, lanes, load, store)

    def finish_panels(self, code: Code, block: Expr, first: Expr, count: int) -> None:
        """Multiply a block by some panels, and transform the sums of each into outputs."""
        outputs = self.geometry.result.shape[1]
        for panel in code.spans(outputs, self.kernel.columns, first=first, count=count):
            with code.loop(self.side**2) as position:
                for rows in self.kernel.row_spans(code, self.tiles, block):
                    self._multiply(code, block, panel, position, rows)
            self.epilogue.open(code, block, panel.start, panel.size)
            for tile, *corner in self._tiles_of(code, block):
                for span in code.spans(panel.size, self.lanes):
                    sums = self.sums.at((0, 0, tile, span.start))
                    self._transform_sums(code, sums, span.size, panel.start + span.start, *corner)

    def _multiply(self, code: Code, block: Expr, panel: Span, position: Expr, rows: Span) -> None:
        geometry, kernel = self.geometry, self.kernel
        depth, first_tile = geometry.group_inputs, block * kernel.block
        group = panel.start // geometry.group_outputs if geometry.groups > 1 else 0
        inputs = self.inputs.at((block, position, 0, group * depth))
        filters = self.weights.merged([[0], [2, 3], [1]]).at((panel.start, position, 0))
        for tile, column, total in kernel.multiply(
            code,
            rows,
            panel.size,
            [depth],
            left=lambda tile, at: inputs[0, 0, tile - first_tile, at[0]],
            right=lambda at, column: filters.shifted(column)[0, 0, at[0]],
            upcoming=filters.shifted(depth * kernel.columns),
        ):
            self.sums.store(code, (0, position, tile - first_tile, column), total)

    def _transform_sums(
        self, code: Code, sums: View, lanes: int, channel: Expr, sample: Expr, y: Expr, x: Expr
    ) -> None:
        tile, (height, width) = self.kernel.tile, self.geometry.result.shape[2:]

        def load(row: Expr, column: Expr, lane: Expr) -> Expr:
            return sums[0, row * self.side + column, 0, lane]

        def store(row: Expr, column: int, lane: Expr, value: Expr) -> None:
            may_overhang = 0 < width % tile <= column
            with code.when(*[x + column < width] * may_overhang):
                self.epilogue.store(code, (sample, channel + lane, y + row, x + column), value)

        rows = tirx.min(height - y, tile) if height % tile else tile
        transform(code, transforms(tile).output, lanes, load, store, rows)
