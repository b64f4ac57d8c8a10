"""Convolution as one GEMM over the pixels of the whole batch.

    for each block of pixels, group, and panel of filters:   a task
        the GEMM's main loop, with k over channels and taps
        the epilogue

`direct` and `im2col` differ only in where A comes from.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.channels import panel_width, stores_vectors
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue, epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index, ceil_div
from layoutc.codegen.tir.strides import major_to_minor
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class KOrder:
    """The order in which k visits channels and taps: that of a layout's memory."""

    conv: ConvProblem
    layout: Layout

    @property
    def axes(self) -> list[int]:
        return [axis for axis in self.layout.order if axis != 0]

    @property
    def channel_block(self) -> int:
        block = self.layout.block(1)
        return block if self.conv.group_inputs % block == 0 else 1

    @property
    def extents(self) -> list[int]:
        sizes = {1: self.conv.group_inputs // self.channel_block}
        sizes |= {axis: window.size for axis, window in enumerate(self.conv.windows, 2)}
        return [*(sizes[axis] for axis in self.axes), self.channel_block]

    def channel_and_taps(self, k: Index) -> list[Expr]:
        block, *taps = (k[self.axes.index(axis)] for axis in sorted(self.axes))
        return [block * self.channel_block + k[-1], *taps]

    def weight_layout(self, tile_n: int) -> Layout:
        """Panels that k reads from front to back."""
        inner = [(1, self.channel_block)] if self.channel_block > 1 else []
        return Layout((0, *self.axes), (*inner, (0, panel_width(self.conv, tile_n))))


@dataclass(frozen=True)
class CpuConvGemm(CpuGemm):
    """A holds a patch for each output pixel, and B the filters."""

    ops = (Conv,)
    match = staticmethod(match_statistics)

    @classmethod
    def suits(cls, conv: ConvProblem) -> bool:
        return True

    @abstractmethod
    def k_order(self, conv: ConvProblem, data: TensorType) -> KOrder: ...

    @abstractmethod
    def patches(self, routine: Routine, conv: ConvProblem, pixel_axes: Sequence[int]) -> View:
        """A by pixel, channel and taps, after any launch that prepares it."""

    @abstractmethod
    def a_bytes(self, conv: ConvProblem) -> int: ...

    @abstractmethod
    def cost_with(self, conv: ConvProblem, data: TensorType, gemm_cost: float) -> float:
        """The cost up to the epilogue, given that of the GEMM on ideally placed data."""

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        conv, machine = ConvProblem.of(op, *node.input_types[:2]), options.machine
        if not cls.suits(conv):
            return
        m, n = conv.pixels, conv.group_outputs
        kernels = [
            cls(machine, tile_m, tile_n, block_m)
            for tile_m, tile_n in tile_shapes(machine, m, n, gathers_rows=not conv.is_pointwise)
            for block_m in block_sizes(m, tile_m)
        ]
        for kernel in options.shortlist(kernels, lambda x: x._gemm_cost(conv), cls.kind):
            yield from kernel._offers(op, node, options, conv)

    def _offers(
        self, op: Conv, node: Node, options: CpuLayoutOptions, conv: ConvProblem
    ) -> Iterator[Candidate]:
        for data in options.types(conv.data):
            reading = self.cost_with(conv, data, self._gemm_cost(conv))
            weights = self.k_order(conv, data).weight_layout(self.tile_n)
            pixel_axes = [axis for axis in major_to_minor(data) if axis != 1]
            walked = pixel_axes[-1] if pixel_axes else 0
            for result in options.types(conv.result):
                extras, results = epilogue_layouts(node, result.layout)
                cost = reading + epilogue_cost(self.machine, op, node, stores_vectors(conv, result))
                cost += costs.strided_access(self.machine, result, walked)
                yield self.offer([data.layout, weights, *extras], results, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        conv = ConvProblem.of(op, data.type, weights.type)
        order = self.k_order(conv, data.type)
        pixel_axes = [axis for axis in data.type.layout.order if axis != 1]
        patches = self.patches(routine, conv, pixel_axes)
        gemm = self.balanced(conv.pixels)
        blocks = ceil_div(conv.pixels, gemm.block_m)
        epilogue = CpuEpilogue(op, routine, self.machine.lanes, blocks, [pixel_axes, [1]])

        grid = blocks, op.groups, ceil_div(conv.group_outputs, self.tile_n)
        with routine.launch() as code, code.tasks(*grid) as (block, group, panel):
            loop = MainLoop(gemm, code, routine, conv.pixels, block)
            for columns in code.spans(conv.group_outputs, self.tile_n, first=panel, count=1):
                first = group * conv.group_outputs + columns.start
                filters = weights.at([first] + [0] * (weights.type.rank - 1))
                epilogue.open(code, block, first, columns.size)
                product = self._product(order, patches, filters, group, columns.size)
                for tile in loop.multiply_packed(product, filters):
                    epilogue.store_tile(code, tile.shape, tile.index(first), tile.sums)
        epilogue.finish()

    def _product(
        self, order: KOrder, patches: View, filters: View, group: Expr, n: int
    ) -> PanelProduct:
        def a(pixel: Expr, k: Index) -> Expr:
            channel, *taps = order.channel_and_taps(k)
            return patches[pixel, group * order.conv.group_inputs + channel, *taps]

        def b(k: Index, column: Expr) -> Expr:
            return filters.shifted(column)[0, *order.channel_and_taps(k)]

        is_padded = panel_width(order.conv, self.tile_n) == self.tile_n
        return PanelProduct(a, b, n, order.extents, is_padded)

    def _gemm_cost(self, conv: ConvProblem) -> float:
        m, n, groups = conv.pixels, conv.group_outputs, conv.groups
        memory = self.memory_cycles(m, n, self.a_bytes(conv) / groups, conv.weights.nbytes / groups)
        work = groups * costs.overlapped(self.compute_cycles(m, n, conv.k), memory)
        return costs.launch(work, groups * ceil_div(m, self.block_m) * ceil_div(n, self.tile_n))
