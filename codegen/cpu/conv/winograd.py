"""3×3 and 5×5 convolution by Winograd's minimal filtering.

    V = Bᵀ d B                  for each tile of the input
    M = V × U                   a GEMM at each position of a tile, over the channels
    y = Aᵀ M A                  straight into the epilogue

The three algorithms run the same stages, and differ in what they keep in cache:

    fused_winograd    a task takes a block of tiles through all three: V and M stay in L2
    winograd          V is made first; a task takes a block and one panel of U: M stays in L2
    staged_winograd   a launch for each stage; a task takes one position: its V and U fit L2
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.conv.winograd import (
    WinogradProblem,
    winograd_taps,
    with_transformed_weights,
)
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.channels import panel_width, stores_vectors
from layoutc.codegen.cpu.conv.phases import PhasedConv
from layoutc.codegen.cpu.conv.weight_transform import CpuWeightTransform
from layoutc.codegen.cpu.conv.winograd_stages import WinogradStages
from layoutc.codegen.cpu.conv.winograd_transform import transform_cycles
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.gemm.epilogue import epilogue_cost
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import LINE, Machine
from layoutc.codegen.kernel.layout_options import filters_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import DType, Layout, Node, Op, TensorType
from layoutc.ir.binding import symbols_in
from layoutc.ops import Conv, Convolution, WinogradWeights
from layoutc.ops.winograd import Matrix, common_tiles
from layoutc.passes.selection import Candidate

_ITEMSIZE = 4


@dataclass(frozen=True)
class WinogradWork:
    """What one convolution comes to. Times are cycles with everything in cache; sizes are bytes."""

    blocks: int
    panels: int
    input_transform: float
    gemms: float
    output_transform: float
    weights: int
    inputs: int  # transformed, of all tiles
    sums: int


@dataclass(frozen=True)
class CpuWinograd(CpuGemm):
    """F(`tile`×`tile`, r×r). The GEMMs' m counts tiles."""

    ops: ClassVar[tuple[type[Op], ...]] = (Conv,)
    match = staticmethod(match_statistics)
    stages: ClassVar[type[WinogradStages]] = WinogradStages

    tile: int

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        """What prepares the phases of a stride is chosen at one size, and must hold at all."""
        assert isinstance(node.op, Conv)
        return max(node.op.strides) == 1 or not symbols_in(node.op)

    @classmethod
    def candidates(cls, op: Any, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        data, weights, *_ = node.input_types
        if not options.choices.winograd or op.dtypes(data).operand is not DType.f32:
            return
        if data.rank <= 4 and max(op.strides) == 1:
            yield from cls._unstrided(op, node, options, data, weights)
        elif data.rank <= 4 and (phases := PhasedConv.of(op, node)):
            for offer in cls._unstrided(phases.op, node, options, phases.data, phases.weights):
                yield from phases.offers(offer, options)

    @classmethod
    def _unstrided(
        cls, op: Conv, node: Node, options: CpuLayoutOptions, data: TensorType, weights: TensorType
    ) -> Iterator[Candidate]:
        conv, sizes = ConvProblem.of(op, data, weights), weights.shape[2:]
        # Computed weights are transformed by a kernel, which takes square ones.
        can_transform = node.inputs[1].constant is not None or winograd_taps(conv)
        if not (can_transform and cls.suits(conv)):
            return
        for tile in common_tiles(sizes):
            yield from cls._of_tile(op, node, options, conv, tile)

    @classmethod
    def _of_tile(
        cls, op: Convolution, node: Node, options: CpuLayoutOptions, conv: ConvProblem, tile: int
    ) -> Iterator[Candidate]:
        kernels = list(cls._schedules(options.machine, WinogradProblem(conv, tile)))
        for kernel in options.shortlist(kernels, lambda x: x._total_cost(conv), cls.kind):
            yield from kernel._offers(op, node, options, conv)

    @classmethod
    def _schedules(cls, machine: Machine, problem: WinogradProblem) -> Iterator[Self]:
        m = problem.tiles
        for tile_m, tile_n in tile_shapes(machine, m, problem.conv.group_outputs):
            if panel_width(problem.conv, tile_n) == tile_n:
                small_blocks = range(tile_m, min(m, 8 * tile_m), tile_m)
                for block_m in sorted({*block_sizes(m, tile_m), *small_blocks}):
                    yield cls(machine, tile_m, tile_n, block_m, problem.tile)

    @classmethod
    def suits(cls, conv: ConvProblem) -> bool:
        return True

    @abstractmethod
    def cost(self, conv: ConvProblem, work: WinogradWork) -> float: ...

    def weight_layout(self, rank: int) -> Layout:
        return Layout((0, *range(2, rank), 1), ((0, self.tile_n),))

    def _offers(
        self, op: Convolution, node: Node, options: CpuLayoutOptions, conv: ConvProblem
    ) -> Iterator[Candidate]:
        transform = CpuWeightTransform(self.machine)
        base = self._total_cost(conv)
        if node.inputs[1].constant is None:
            base += transform.cost(WinogradWeights(self.tile), conv.weights)
        gathered = self._work(conv).inputs / _ITEMSIZE * costs.SCATTER * 1.5
        for data in options.types(conv.data):
            reading = 0 if Strides.of(data).is_contiguous(1) else gathered
            reading += costs.strided_access(self.machine, data, data.rank - 1)
            for result in options.types(conv.result):
                extras, results = epilogue_layouts(node, result.layout)
                writing = epilogue_cost(self.machine, op, node, stores_vectors(conv, result))
                writing += costs.strided_access(self.machine, result, data.rank - 1)
                layouts = [data.layout, filters_last(data.rank), *extras]
                candidate = self.offer(layouts, results, base + reading + writing)
                yield self._transformed(candidate, op)

    def _transformed(self, candidate: Candidate, op: Convolution) -> Candidate:
        transform, layout = (
            CpuWeightTransform(self.machine),
            self.weight_layout(2 + len(op.strides)),
        )
        return with_transformed_weights(candidate, op, self.tile, transform.algorithm, layout)

    def _total_cost(self, conv: ConvProblem) -> float:
        return self.cost(conv, self._work(conv))

    def _work(self, conv: ConvProblem) -> WinogradWork:
        machine, problem = self.machine, WinogradProblem(conv, self.tile)
        tiles, positions, k = problem.tiles, problem.positions, conv.group_inputs
        inputs, outputs = conv.data.shape[1], conv.result.shape[1]

        down, across = (axis.matrices for axis in problem.axes)

        def transforming(channels: int, *matrices: Matrix) -> float:
            vectors = tiles * costs.vector_count(machine, channels)
            return vectors * transform_cycles(*matrices) * 2 / machine.vector_ports

        reading = costs.traffic(machine, conv.data.nbytes)
        return WinogradWork(
            blocks=ceil_div(tiles, self.block_m),
            panels=ceil_div(outputs, self.tile_n),
            input_transform=transforming(inputs, down.input, across.input) + reading,
            gemms=positions * self.compute_cycles(tiles, outputs, k),
            output_transform=transforming(outputs, down.output, across.output),
            weights=positions * k * outputs * _ITEMSIZE,
            inputs=positions * tiles * inputs * _ITEMSIZE,
            sums=positions * tiles * outputs * _ITEMSIZE,
        )

    def _weights_again(self, work: WinogradWork, beside: float) -> float:
        """Every block reads all the weights."""
        again = (work.blocks - 1) * work.weights
        cold = costs.cold(self.machine, work.weights)
        return cold + costs.traffic(self.machine, again, resident=0.85 * (work.weights + beside))


@dataclass(frozen=True)
class CpuFusedWinograd(CpuWinograd):
    """It suits weights that stay in cache, since every block of tiles reads them all."""

    name = "fused_winograd"

    def kind(self) -> Hashable:
        return self.tile_n, self.block_m

    def lower(self, op: Convolution, routine: Routine) -> None:
        stages = self.stages(self, self.tile, op, routine)
        inputs, sums = stages.input_planes(per_thread=True), stages.panel_sums()
        with routine.launch() as code, code.tasks(stages.blocks) as (block,):
            for line in code.spans(stages.inputs, stages.line):
                stages.transform_inputs(code, block, line, inputs)
            for panel in code.spans(stages.outputs, self.tile_n):
                stages.finish_panel(code, block, panel, inputs, sums, is_fused=True)
        stages.epilogue.finish()

    def cost(self, conv: ConvProblem, work: WinogradWork) -> float:
        own = (work.inputs + work.sums / work.panels) / work.blocks
        memory = self._weights_again(work, own)
        memory += costs.traffic(self.machine, work.panels * work.inputs, resident=0.7 * own)
        staging = costs.traffic(self.machine, work.inputs + 2 * work.sums, resident=0.7 * own)
        total = (
            work.input_transform
            + costs.overlapped(work.gemms, memory)
            + work.output_transform
            + staging
        )
        return costs.launch(total, work.blocks)


@dataclass(frozen=True)
class CpuPanelWinograd(CpuWinograd):
    """It suits weights that outweigh the image."""

    name = "winograd"

    def lower(self, op: Convolution, routine: Routine) -> None:
        stages = self.stages(self, self.tile, op, routine)
        inputs, sums = stages.input_planes(per_thread=False), stages.panel_sums()
        stages.launch_input_transform(inputs)
        panels = ceil_div(stages.outputs, self.tile_n)
        with routine.launch() as code, code.tasks(stages.blocks, panels) as (block, at):
            for panel in code.spans(stages.outputs, self.tile_n, first=at, count=1):
                stages.finish_panel(code, block, panel, inputs, sums)
        stages.epilogue.finish()

    def cost(self, conv: ConvProblem, work: WinogradWork) -> float:
        machine, own = self.machine, (work.inputs + work.sums / work.panels) / work.blocks
        memory = self._weights_again(work, own) + costs.traffic(machine, work.inputs)
        # Nothing fetches the inputs ahead of time, so they are waited for.
        waiting = costs.traffic(machine, work.panels * work.inputs, resident=0.7 * own)
        after = work.output_transform + costs.traffic(machine, 2 * work.sums, resident=0.7 * own)
        products = costs.overlapped(work.gemms, memory) + 0.5 * waiting
        first = work.input_transform + costs.traffic(machine, work.inputs)
        return costs.launch(first, 64) + costs.launch(products + after, work.blocks * work.panels)


@dataclass(frozen=True)
class CpuStagedWinograd(CpuWinograd):
    """It suits layers whose weights and image are both too large for a cache."""

    name = "staged_winograd"

    @classmethod
    def suits(cls, conv: ConvProblem) -> bool:
        channels = conv.group_inputs, conv.group_outputs
        return conv.groups == 1 and all(count % LINE == 0 for count in channels)

    def weight_layout(self, rank: int) -> Layout:
        return Layout((*range(2, rank), 0, 1), ((0, self.tile_n),))

    def lower(self, op: Convolution, routine: Routine) -> None:
        stages = self.stages(self, self.tile, op, routine)
        inputs, sums = (stages.planes(x, per_thread=False) for x in (stages.inputs, stages.outputs))
        stages.launch_input_transform(inputs)
        with routine.launch() as code, code.tasks(stages.blocks, stages.positions) as (block, at):
            stages.multiply_position(code, block, at, inputs, sums)
        grid = stages.blocks, stages.outputs // LINE
        with routine.launch() as code, code.tasks(*grid) as (block, at):
            for line in code.spans(stages.outputs, LINE, first=at, count=1):
                stages.transform_sums(code, block, line, sums.at((block, 0, 0, line.start)))
        stages.epilogue.finish()

    def cost(self, conv: ConvProblem, work: WinogradWork) -> float:
        machine, staged = self.machine, work.inputs + work.sums
        positions = WinogradProblem(conv, self.tile).positions
        own = 3 * staged / work.blocks / positions
        memory = self._weights_again(work, staged) + costs.traffic(machine, staged)
        memory += costs.traffic(machine, (work.panels - 1) * work.inputs, resident=own)
        # Nothing hides the transforms' traffic, and the images and weights share the cache.
        resident = 1.5 * staged + work.weights
        first = work.input_transform + costs.traffic(machine, work.inputs, resident=resident)
        last = work.output_transform + costs.traffic(machine, work.sums, resident=resident)
        products = costs.launch(costs.overlapped(work.gemms, memory), work.blocks * positions)
        return costs.launch(first, 64) + products + costs.launch(last, 64)
