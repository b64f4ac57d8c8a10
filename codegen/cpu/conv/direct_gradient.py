"""The gradient of a convolution's filters, as a matrix product whose depth is the pixels.

The pixels are cut into a fixed number of parts, each with sums of its own. A last launch adds the
parts in order, so the result does not depend on the threads.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.epilogue import Epilogue, epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import Gemm, tile_shapes
from layoutc.codegen.cpu.kernel import CpuMenu
from layoutc.codegen.cpu.kernels.copy import padded_input
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.loops.tiling import Patch, Sweep
from layoutc.codegen.kernel.layout_options import epilogue_layouts, filters_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import FilterGradient
from layoutc.passes.selection import Candidate

TASKS = 32  # enough to share among many threads
_CHUNK_PIXELS, _BLOCK_ROWS = 256, 600


@dataclass(frozen=True)
class InParts(Gemm):
    ops = (FilterGradient,)

    parts: int

    @staticmethod
    def geometry(op: FilterGradient, data: TensorType, result: TensorType) -> Geometry:
        """Of the forward convolution."""
        return Geometry.of(op.forward, data, result)

    def offer_for(
        self, op: FilterGradient, node: Node, data: TensorType, gradient: TensorType, cost: float
    ) -> Candidate:
        result = node.output.type
        extras, results = epilogue_layouts(node, filters_last(result.rank))
        cost += epilogue_cost(self.machine, op, node, is_vectorised=True)
        cost += costs.LAUNCH + costs.traffic(self.machine, 2 * self.parts * result.nbytes)
        return self.offer([data.layout, gradient.layout, *extras], results, cost)

    def partial_sums(self, routine: Routine) -> View:
        """By part, and then as the result. In memory the taps come first, and the filters last."""
        result = routine.outputs[0].type
        layout = Layout((0, *range(3, result.rank + 1), 2, 1))
        return routine.scratch(result.with_shape((self.parts, *result.shape)).with_layout(layout))

    def chunks_of(self, code: Code, part: Expr, chunks: int) -> Iterator[Expr]:
        first, stop = (index(at) * chunks // self.parts for at in (part, part + 1))
        with code.loop(stop - first) as at:
            yield first + at

    def add_parts(self, op: FilterGradient, routine: Routine, sums: View) -> None:
        lanes, result = self.machine.lanes, routine.outputs[0].type
        epilogue = Epilogue(op, routine, lanes)

        def term(patch: Patch, row: Expr, column: Expr, part: Sequence[Expr]) -> Expr:
            return sums[*part, *patch.index(row, column)]

        with routine.launch() as code:
            for patch in Sweep.over(self.machine, result, vectors=4, effort=self.parts).patches(
                code
            ):
                total = reduce_tile(code, patch.shape, lanes, [self.parts], partial(term, patch))
                for row, column in patch.elements(code):
                    epilogue.store(code, patch.index(row, column), total(row, column))


@dataclass(frozen=True)
class _Shape:
    """The product. For depthwise filters, each column reads a channel of its own."""

    geometry: Geometry

    @property
    def is_depthwise(self) -> bool:
        return self.geometry.group_inputs == self.geometry.group_outputs == 1

    @property
    def groups(self) -> int:
        return 1 if self.is_depthwise else self.geometry.groups

    @property
    def columns(self) -> int:
        return self.geometry.weights.shape[0] // self.groups

    @property
    def chunk(self) -> list[int]:
        """The extents of the pixels that one register tile sums: samples, then spatial axes."""
        batch, _, *image = self.geometry.result.shape
        extents, room = [], _CHUNK_PIXELS
        for extent in (*image[::-1], batch):
            extents.append(max(n for n in range(1, min(extent, room) + 1) if extent % n == 0))
            room = room // extent if extents[-1] == extent else 1
        return extents[::-1]

    @property
    def grid(self) -> list[int]:
        batch, _, *image = self.geometry.result.shape
        return [whole // own for whole, own in zip((batch, *image), self.chunk, strict=True)]


@dataclass(frozen=True)
class DirectGradient(InParts):
    """Rows count taps and then channels. Both factors are read where they lie."""

    name = "direct_gradient"

    @classmethod
    def candidates(cls, op: FilterGradient, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        machine, geometry = menu.machine, cls.geometry(op, node.input_types[0], node.output.type)
        shape, kernels = _Shape(geometry), []
        for rows, columns in tile_shapes(machine, geometry.depth, shape.columns, False):
            blocks = ceil_div(geometry.depth, _BLOCK_ROWS)
            block = ceil_div(geometry.depth, blocks * rows) * rows
            tasks = shape.groups * blocks * ceil_div(shape.columns, columns)
            parts = min(ceil_div(TASKS, tasks), math.prod(shape.grid))
            kernels.append(cls(machine, rows, columns, block, parts))
        for kernel in menu.shortlist(kernels, lambda x: x._cost(shape), cls.shape):
            for data in menu.types(geometry.data):
                padded = geometry.padded.with_layout(data.layout)
                padding = (
                    Sweep.over(machine, padded).cost(2, 2 * padded.nbytes) * geometry.is_padded
                )
                for gradient in menu.types(geometry.result):
                    vectors = [gradient, data][: 1 + shape.is_depthwise]
                    slowdown = 1.0 if all(has_vectors(x, shape.columns) for x in vectors) else 8
                    slowdown *= 1 if Strides.of(data).is_contiguous(1) else 1.05
                    cost = padding + slowdown * kernel._cost(shape)
                    yield kernel.offer_for(op, node, data, gradient, cost)

    def lower(self, op: FilterGradient, routine: Routine) -> None:
        shape = _Shape(self.geometry(op, routine.inputs[0].type, routine.outputs[0].type))
        data, sums = padded_input(self.machine, routine, shape.geometry), self.partial_sums(routine)
        by_row = sums.merged([[0], [1], [*range(3, sums.type.rank), 2]])
        blocks, panels = (
            ceil_div(shape.geometry.depth, self.block),
            ceil_div(shape.columns, self.columns),
        )
        grid = self.parts, shape.groups, blocks, panels
        with routine.launch() as code, code.tasks(*grid) as (part, group, block, at):
            for panel in code.spans(shape.columns, self.columns, first=at, count=1):
                filters = Span(group * shape.columns + panel.start, panel.size)
                own, zero = by_row.at((part, filters.start, 0)), constant(0, sums.type.dtype)
                for rows in self.row_spans(code, shape.geometry.depth, block):
                    for row, column in code.tile(rows.size, panel.size, self.machine.lanes):
                        own.store(code, (0, column, rows.start + row), zero)
                for chunk in self.chunks_of(code, part, math.prod(shape.grid)):
                    corner = map(
                        math.prod, zip(unflatten(chunk, shape.grid), shape.chunk, strict=True)
                    )
                    factors = _Factors(shape, data, routine.inputs[1], group, filters, [*corner])
                    self._add_chunk(code, factors, block, own)
        self.add_parts(op, routine, sums)

    def _add_chunk(self, code: Code, factors: "_Factors", block: Expr, sums: View) -> None:
        lanes, shape = self.machine.lanes, factors.shape
        for rows in self.row_spans(code, shape.geometry.depth, block):
            size, term = (rows.size, factors.filters.size), partial(factors.term, rows.start)
            tile = reduce_tile(code, size, lanes, shape.chunk, term)
            for row, column in code.tile(*size, lanes):
                place = 0, column, rows.start + row
                sums.store(code, place, sums[place] + tile(row, column))

    def _cost(self, shape: _Shape) -> float:
        geometry, chunks = shape.geometry, math.prod(shape.grid)
        products = self.arithmetic(geometry.depth, shape.columns, math.prod(shape.chunk) + 4)
        reading = ceil_div(shape.columns, self.columns) * geometry.data.nbytes
        reading += ceil_div(geometry.depth, self.block) * geometry.result.nbytes
        memory = costs.traffic(self.machine, reading)
        return costs.launch(costs.overlapped(shape.groups * chunks * products, memory), TASKS)


@dataclass(frozen=True, eq=False)
class _Factors:
    """Of one chunk of pixels, which starts at the `corner`."""

    shape: _Shape
    data: View
    gradient: View
    group: Expr
    filters: Span
    corner: Sequence[Expr]

    def term(self, first_row: Expr, row: Expr, column: Expr, pixel: Sequence[Expr]) -> Expr:
        geometry, filter = self.shape.geometry, self.filters.start + column
        windows = geometry.windows
        *taps, channel = unflatten(
            first_row + row, [*(x.size for x in windows), geometry.group_inputs]
        )
        channel = (
            filter if self.shape.is_depthwise else self.group * geometry.group_inputs + channel
        )
        sample, *position = (a + b for a, b in zip(self.corner, pixel, strict=True))
        seen = (
            at * x.stride + tap * x.dilation
            for at, tap, x in zip(position, taps, windows, strict=True)
        )
        return self.data[sample, channel, *seen] * self.gradient[sample, filter, *position]


def has_vectors(images: TensorType, group_channels: int) -> bool:
    """Whether a group's channels lie in whole vectors."""
    return Strides.of(images).is_contiguous(1) and group_channels % images.layout.block(1) == 0
