"""3×3 and 5×5 convolution by Winograd's minimal filtering.

Each tile of the input is transformed; at each of its positions a matrix product sums over
channels; and the sums are transformed back, straight into the epilogue. The three algorithms
differ in what they keep in cache.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.weight_transform import WeightTransform
from layoutc.codegen.cpu.conv.winograd_stages import LINE, Stages
from layoutc.codegen.cpu.conv.winograd_transform import transform_cycles
from layoutc.codegen.cpu.gemm.epilogue import epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import Gemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.kernel import CpuMenu
from layoutc.codegen.kernel.layout_options import epilogue_layouts, filters_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import DType, Layout, Node
from layoutc.ops import Conv, WinogradWeights
from layoutc.ops.winograd import tiles_for, transforms
from layoutc.passes.selection import Candidate, Preparation

_ITEMSIZE = 4


@dataclass(frozen=True)
class _Work:
    """What one convolution comes to. Times are cycles with everything in cache; sizes are bytes."""

    blocks: int
    panels: int
    before: float
    products: float
    after: float
    weights: int
    inputs: int  # transformed, of all tiles
    sums: int


@dataclass(frozen=True)
class Winograd(Gemm):
    """Rows are tiles of `tile` by `tile` outputs."""

    ops = (Conv,)

    tile: int

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        geometry, machine = Geometry.of(op, *node.input_types[:2]), menu.machine
        if not menu.choices.winograd or not geometry.winograd_taps or not cls.suits(geometry):
            return
        if geometry.data.dtype is not DType.f32:
            return
        for tile in tiles_for(geometry.winograd_taps):
            tiles = geometry.tile_count(tile)
            kernels = [
                cls(machine, rows, columns, block, tile)
                for rows, columns in tile_shapes(machine, tiles, geometry.group_outputs, True)
                if geometry.panel_block(columns) == columns
                for block in sorted(
                    {*block_sizes(tiles, rows), *range(rows, min(tiles, 8 * rows), rows)}
                )
            ]
            for kernel in menu.shortlist(kernels, lambda x: x._total_cost(geometry), cls.shape):
                yield from kernel._offers(op, node, menu, geometry)

    @classmethod
    def suits(cls, geometry: Geometry) -> bool:
        return True

    @abstractmethod
    def cost(self, geometry: Geometry, work: _Work) -> float: ...

    @property
    def weight_layout(self) -> Layout:
        return Layout((0, 2, 3, 1), ((0, self.columns),))

    def _offers(
        self, op: Conv, node: Node, menu: CpuMenu, geometry: Geometry
    ) -> Iterator[Candidate]:
        preparing, kernel = WinogradWeights(self.tile), WeightTransform(self.machine)
        base = self._total_cost(geometry)
        base += kernel.cost(preparing, geometry.weights) * (node.inputs[1].constant is None)
        gathered = self._work(geometry).inputs / _ITEMSIZE * costs.SCATTER * 1.5
        for data in menu.types(geometry.data):
            reading = 0 if Strides.of(data).is_contiguous(1) else gathered
            reading += costs.strewn(self.machine, data, 3)
            for result in menu.types(geometry.result):
                extras, results = epilogue_layouts(node, result.layout)
                writing = epilogue_cost(self.machine, op, node, geometry.stores_vectors(result))
                writing += costs.strewn(self.machine, result, 3)
                layouts = [data.layout, filters_last(data.rank), *extras]
                yield replace(
                    self.offer(layouts, results, base + reading + writing),
                    op=replace(op, winograd=self.tile),
                    prepare=(Preparation(1, preparing, kernel.algorithm, self.weight_layout),),
                )

    def _total_cost(self, geometry: Geometry) -> float:
        return self.cost(geometry, self._work(geometry))

    def _work(self, geometry: Geometry) -> _Work:
        machine, matrices = self.machine, transforms(self.tile, geometry.winograd_taps)
        tiles, depth = geometry.tile_count(self.tile), geometry.group_inputs
        inputs, outputs = geometry.data.shape[1], geometry.result.shape[1]
        positions = len(matrices.input) ** 2
        before, after = (
            tiles * _vectors(channels, machine.lanes) * transform_cycles(matrix)
            for matrix, channels in ((matrices.input, inputs), (matrices.output, outputs))
        )
        return _Work(
            blocks=ceil_div(tiles, self.block),
            panels=ceil_div(outputs, self.columns),
            before=before + costs.traffic(machine, geometry.data.nbytes),
            products=positions * self.arithmetic(tiles, outputs, depth),
            after=after,
            weights=positions * depth * outputs * _ITEMSIZE,
            inputs=positions * tiles * inputs * _ITEMSIZE,
            sums=positions * tiles * outputs * _ITEMSIZE,
        )

    def _weights_again(self, work: _Work, beside: float) -> float:
        """Every block reads all the weights."""
        again = (work.blocks - 1) * work.weights
        cold = costs.cold(self.machine, work.weights)
        return cold + costs.traffic(self.machine, again, resident=0.85 * (work.weights + beside))


@dataclass(frozen=True)
class FusedWinograd(Winograd):
    """A task takes a block of tiles through all three stages within its own cache."""

    name = "fused_winograd"

    def shape(self) -> Hashable:
        return self.columns, self.block

    def lower(self, op: Conv, routine: Routine) -> None:
        stages = Stages(self, self.tile, op, routine)
        inputs, sums = stages.planes(stages.inputs, per_thread=True), stages.panel_sums()
        with routine.launch() as code, code.tasks(stages.blocks) as (block,):
            for line in code.spans(stages.inputs, LINE):
                stages.transform_inputs(code, block, line, inputs)
            for panel in code.spans(stages.outputs, self.columns):
                stages.finish_panel(code, block, panel, inputs, sums)
        stages.epilogue.finish()

    def cost(self, geometry: Geometry, work: _Work) -> float:
        own = (work.inputs + work.sums / work.panels) / work.blocks
        memory = self._weights_again(work, own)
        memory += costs.traffic(self.machine, work.panels * work.inputs, resident=0.7 * own)
        staging = costs.traffic(self.machine, work.inputs + 2 * work.sums, resident=0.7 * own)
        total = work.before + costs.overlapped(work.products, memory) + work.after + staging
        return costs.launch(total, work.blocks)


@dataclass(frozen=True)
class PanelWinograd(Winograd):
    """One launch transforms the input, and a task of the next takes a block and one panel.

    It suits weights that outweigh the image.
    """

    name = "winograd"

    def lower(self, op: Conv, routine: Routine) -> None:
        stages = Stages(self, self.tile, op, routine)
        inputs, sums = stages.planes(stages.inputs, per_thread=False), stages.panel_sums()
        stages.launch_input_transform(inputs)
        panels = ceil_div(stages.outputs, self.columns)
        with routine.launch() as code, code.tasks(stages.blocks, panels) as (block, at):
            for panel in code.spans(stages.outputs, self.columns, first=at, count=1):
                stages.finish_panel(code, block, panel, inputs, sums)
        stages.epilogue.finish()

    def cost(self, geometry: Geometry, work: _Work) -> float:
        machine, own = self.machine, (work.inputs + work.sums / work.panels) / work.blocks
        memory = self._weights_again(work, own) + costs.traffic(machine, work.inputs)
        # Nothing fetches the inputs ahead of time, so they are waited for.
        waiting = costs.traffic(machine, work.panels * work.inputs, resident=0.7 * own)
        after = work.after + costs.traffic(machine, 2 * work.sums, resident=0.7 * own)
        products = costs.overlapped(work.products, memory) + 0.5 * waiting
        first = work.before + costs.traffic(machine, work.inputs)
        return costs.launch(first, 64) + costs.launch(products + after, work.blocks * work.panels)


@dataclass(frozen=True)
class StagedWinograd(Winograd):
    """A launch for each stage. A task multiplies at one position, so both its factors fit a cache.

    It suits layers whose weights and image are both too large for one.
    """

    name = "staged_winograd"

    @classmethod
    def suits(cls, geometry: Geometry) -> bool:
        channels = geometry.group_inputs, geometry.group_outputs
        return geometry.groups == 1 and all(count % LINE == 0 for count in channels)

    @property
    def weight_layout(self) -> Layout:
        return Layout((2, 3, 0, 1), ((0, self.columns),))

    def lower(self, op: Conv, routine: Routine) -> None:
        stages = Stages(self, self.tile, op, routine)
        inputs, sums = (stages.planes(x, per_thread=False) for x in (stages.inputs, stages.outputs))
        stages.launch_input_transform(inputs)
        with routine.launch() as code, code.tasks(stages.blocks, stages.positions) as (block, at):
            stages.multiply_position(code, block, at, inputs, sums)
        grid = stages.blocks, stages.outputs // LINE
        with routine.launch() as code, code.tasks(*grid) as (block, at):
            for line in code.spans(stages.outputs, LINE, first=at, count=1):
                stages.transform_sums(code, block, line, sums.at((block, 0, 0, line.start)))
        stages.epilogue.finish()

    def cost(self, geometry: Geometry, work: _Work) -> float:
        machine, staged = self.machine, work.inputs + work.sums
        positions = len(transforms(self.tile, geometry.winograd_taps).input) ** 2
        own = 3 * staged / work.blocks / positions
        memory = self._weights_again(work, staged) + costs.traffic(machine, staged)
        memory += costs.traffic(machine, (work.panels - 1) * work.inputs, resident=own)
        first = work.before + costs.traffic(machine, work.inputs, resident=staged)
        last = work.after + costs.traffic(machine, work.sums, resident=staged)
        products = costs.launch(costs.overlapped(work.products, memory), work.blocks * positions)
        return costs.launch(first, 64) + products + costs.launch(last, 64)


def _vectors(channels: int, lanes: int) -> int:
    """A partial vector counts once for each power of two that LLVM splits it into."""
    return channels // lanes + (channels % lanes).bit_count()
