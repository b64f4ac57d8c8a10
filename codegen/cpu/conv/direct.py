"""Convolution as one matrix product over the pixels of the whole batch."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.epilogue import Epilogue, epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import Gemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.kernel import CpuMenu
from layoutc.codegen.cpu.kernels.copy import padded_input
from layoutc.codegen.cpu.loops.tiling import Sweep
from layoutc.codegen.kernel.layout_options import axes_inward, epilogue_layouts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, ceil_div
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Depth:
    """The order in which a sum visits channels and taps: that of the data in memory."""

    geometry: Geometry
    layout: Layout

    @property
    def order(self) -> list[int]:
        return [axis for axis in self.layout.order if axis != 0]

    @property
    def channel_block(self) -> int:
        block = self.layout.block(1)
        return block if self.geometry.group_inputs % block == 0 else 1

    @property
    def extents(self) -> list[int]:
        sizes = {1: self.geometry.group_inputs // self.channel_block}
        sizes |= {2 + axis: window.size for axis, window in enumerate(self.geometry.windows)}
        return [*(sizes[axis] for axis in self.order), self.channel_block]

    def channel_and_taps(self, position: Sequence[Expr]) -> list[Expr]:
        channel, *taps = (position[self.order.index(axis)] for axis in sorted(self.order))
        return [channel * self.channel_block + position[-1], *taps]

    def weight_layout(self, columns: int) -> Layout:
        inner = [(1, self.channel_block)] if self.channel_block > 1 else []
        return Layout((0, *self.order), (*inner, (0, self.geometry.panel_block(columns))))


@dataclass(frozen=True)
class PixelGemm(Gemm):
    """Rows are output pixels. Subclasses say where the left operand comes from."""

    ops = (Conv,)

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        geometry, machine = Geometry.of(op, *node.input_types[:2]), menu.machine
        if not cls.suits(geometry):
            return
        kernels = [
            cls(machine, rows, columns, block)
            for rows, columns in tile_shapes(
                machine, geometry.pixels, geometry.group_outputs, geometry.is_pointwise
            )
            for block in block_sizes(geometry.pixels, rows)
        ]
        for kernel in menu.shortlist(kernels, lambda x: x._product_cost(geometry), cls.shape):
            yield from kernel._offers(op, node, menu, geometry)

    def _offers(
        self, op: Conv, node: Node, menu: CpuMenu, geometry: Geometry
    ) -> Iterator[Candidate]:
        machine = self.machine
        for data in menu.types(geometry.data):
            reading = self.reading_cost(geometry, data, self._product_cost(geometry))
            weights = self.depth(geometry, data).weight_layout(self.columns)
            *_, walked = 0, *(axis for axis in axes_inward(data) if axis != 1)
            for result in menu.types(geometry.result):
                extras, results = epilogue_layouts(node, result.layout)
                cost = reading + epilogue_cost(machine, op, node, geometry.stores_vectors(result))
                cost += costs.strewn(machine, result, walked)
                yield self.offer([data.layout, weights, *extras], results, cost)

    @classmethod
    @abstractmethod
    def suits(cls, geometry: Geometry) -> bool: ...

    @abstractmethod
    def depth(self, geometry: Geometry, data: TensorType) -> Depth: ...

    @abstractmethod
    def left_operand(self, routine: Routine, depth: Depth, pixel_axes: Sequence[int]) -> View:
        """The input by pixel, channel and taps, after any launch that prepares it."""

    @abstractmethod
    def left_bytes(self, geometry: Geometry) -> int: ...

    @abstractmethod
    def reading_cost(self, geometry: Geometry, data: TensorType, product: float) -> float:
        """The cost up to the epilogue, given that of the product on ideally placed data."""

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        geometry = Geometry.of(op, data.type, weights.type)
        depth = self.depth(geometry, data.type)
        pixel_axes = [axis for axis in data.type.layout.order if axis != 1]
        patches = self.left_operand(routine, depth, pixel_axes)
        blocks = ceil_div(geometry.pixels, self.block)
        epilogue = Epilogue(op, routine, self.machine.lanes, blocks, [pixel_axes, [1]])

        grid = blocks, op.groups, ceil_div(geometry.group_outputs, self.columns)
        with routine.launch() as code, code.tasks(*grid) as (block, group, panel):
            for columns in code.spans(geometry.group_outputs, self.columns, first=panel, count=1):
                first = group * geometry.group_outputs + columns.start
                filters = weights.at([first] + [0] * (weights.type.rank - 1))
                epilogue.open(code, block, first, columns.size)
                own = patches, filters, depth, group
                for pixel, column, total in self._block(code, routine, block, columns.size, *own):
                    epilogue.store(code, (pixel, first + column), total)
        epilogue.finish()

    def _block(
        self,
        code: Code,
        routine: Routine,
        block: Expr,
        columns: int,
        patches: View,
        filters: View,
        depth: Depth,
        group: Expr,
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        def left(pixel: Expr, position: Sequence[Expr]) -> Expr:
            channel, *taps = depth.channel_and_taps(position)
            return patches[pixel, group * depth.geometry.group_inputs + channel, *taps]

        def right(position: Sequence[Expr], column: Expr) -> Expr:
            return filters.shifted(column)[0, *depth.channel_and_taps(position)]

        geometry = depth.geometry
        is_padded = geometry.panel_block(self.columns) == self.columns
        return self.multiply_block(
            code,
            routine,
            geometry.pixels,
            block,
            columns,
            depth.extents,
            left,
            right,
            filters,
            is_padded,
        )

    def _product_cost(self, geometry: Geometry) -> float:
        rows, columns, groups = geometry.pixels, geometry.group_outputs, geometry.groups
        left_bytes, weight_bytes = self.left_bytes(geometry), geometry.weights.nbytes
        memory = self.streaming(rows, columns, left_bytes / groups, weight_bytes / groups)
        work = groups * costs.overlapped(self.arithmetic(rows, columns, geometry.depth), memory)
        return costs.launch(
            work, groups * ceil_div(rows, self.block) * ceil_div(columns, self.columns)
        )


@dataclass(frozen=True)
class Direct(PixelGemm):
    """Patches are read where they lie: in the input, or in a padded copy if there is padding."""

    name = "direct"

    @classmethod
    def suits(cls, geometry: Geometry) -> bool:
        return True

    def depth(self, geometry: Geometry, data: TensorType) -> Depth:
        return Depth(geometry, data.layout)

    def left_operand(self, routine: Routine, depth: Depth, pixel_axes: Sequence[int]) -> View:
        geometry, data = depth.geometry, padded_input(self.machine, routine, depth.geometry)
        origins = taps = data.strides
        for axis, window in enumerate(geometry.windows, 2):
            origins = origins.sampled(axis, geometry.result.shape[axis], window.stride)
            taps = taps.sampled(axis, window.size, window.dilation)
        strides = Strides((*origins.merged([pixel_axes]).axes, *taps.axes[1:]))
        return View(data.type, data.buffer, strides)

    def left_bytes(self, geometry: Geometry) -> int:
        """Pixels that a stride skips are not read, but leave their cache sets unused."""
        return min(geometry.padded.nbytes, geometry.patches.nbytes * geometry.windows[-1].stride)

    def reading_cost(self, geometry: Geometry, data: TensorType, product: float) -> float:
        padded = geometry.padded.with_layout(data.layout)
        padding = Sweep.over(self.machine, padded).cost(2, 2 * padded.nbytes)
        return product * self._slowdown(geometry, data) + padding * geometry.is_padded

    def _slowdown(self, geometry: Geometry, data: TensorType) -> float:
        """Channels that lie apart take a cache line each, and soon overflow the TLB."""
        if not Strides.of(data).is_contiguous(1):
            return 1 + 0.3 * min(geometry.group_inputs / 64, 1)
        if data.layout.block(1) > self.depth(geometry, data).channel_block:
            return 1.5
        return 1.0 if data.layout.blocks else 1.01


@dataclass(frozen=True)
class Lowered(PixelGemm):
    """The patches of the whole batch are first copied out, each as one row of a matrix."""

    name = "lowered"

    @classmethod
    def suits(cls, geometry: Geometry) -> bool:
        return geometry.groups == 1

    def depth(self, geometry: Geometry, data: TensorType) -> Depth:
        return Depth(geometry, Layout((0, *range(2, data.rank), 1)))

    def left_operand(self, routine: Routine, depth: Depth, pixel_axes: Sequence[int]) -> View:
        geometry, data = depth.geometry, routine.inputs[0]
        rank = data.type.rank
        patches = routine.scratch(_patch_matrix(geometry, pixel_axes))
        zero = constant(0, data.type.dtype)
        checked = [axis for axis, pads in enumerate(geometry.pads) if any(pads)]
        with routine.launch() as code:
            for index in Sweep.over(self.machine, patches.type).indices(code):
                source = [*index[:2], *tap_index(geometry.windows, index[2:rank], index[rank:])]
                patches.store(code, index, data.load_or(zero, source, checked))
        return patches.merged([pixel_axes, [1], *([tap] for tap in range(rank, 2 * rank - 2))])

    def left_bytes(self, geometry: Geometry) -> int:
        return geometry.patches.nbytes

    def reading_cost(self, geometry: Geometry, data: TensorType, product: float) -> float:
        patches = _patch_matrix(geometry, [0, *range(2, data.rank)])
        per_vector = 3 if Strides.of(data).is_contiguous(1) else self.machine.lanes * costs.SCATTER
        return product + Sweep.over(self.machine, patches).cost(per_vector, 2 * patches.nbytes)


def _patch_matrix(geometry: Geometry, pixel_axes: Sequence[int]) -> TensorType:
    taps = range(geometry.data.rank, geometry.patches.rank)
    return geometry.patches.with_layout(Layout((*pixel_axes, *taps, 1)))
