"""The gradient of 3×3 and 5×5 filters, by Winograd's algorithm transposed.

A tile of the data is transformed as in the forward pass, and a tile of the result's gradient by
the output matrix transposed. Their products are summed over all tiles at each position, and the
weight matrix transposed turns the sums into taps.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tvm import tirx

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.direct_gradient import TASKS, InParts, has_vectors
from layoutc.codegen.cpu.conv.winograd_stages import LINE
from layoutc.codegen.cpu.conv.winograd_transform import (
    tile_at,
    tile_in,
    tile_into,
    transform,
    transform_cycles,
)
from layoutc.codegen.cpu.gemm.main_loop import tile_shapes
from layoutc.codegen.cpu.kernel import CpuMenu
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Digit, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import FilterGradient
from layoutc.ops.winograd import Matrix, tiles_for, transforms
from layoutc.passes.selection import Candidate

_BLOCKS, _CHUNKS = (16, 32, 48, 64, 96, 128), (8, 16, 24, 32, 48, 64)
_LARGEST_TILE = 4  # the sums of larger ones outgrow the cache


@dataclass(frozen=True)
class WinogradGradient(InParts):
    """A task has a `block` of channels and a panel of filters, and takes tiles by the `chunk`."""

    name = "winograd_gradient"

    tile: int
    chunk: int

    @classmethod
    def candidates(cls, op: FilterGradient, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        machine, geometry = menu.machine, cls.geometry(op, node.input_types[0], node.output.type)
        inputs, outputs = geometry.group_inputs, geometry.group_outputs
        if (
            not menu.choices.winograd
            or not geometry.winograd_taps
            or geometry.data.dtype is not DType.f32
        ):
            return
        for tile in (x for x in tiles_for(geometry.winograd_taps) if x <= _LARGEST_TILE):
            kernels = []
            for block, chunk in itertools.product(_BLOCKS, _CHUNKS):
                for rows, columns in tile_shapes(machine, min(block, inputs), outputs, True):
                    tasks = op.groups * ceil_div(inputs, block) * ceil_div(outputs, columns)
                    parts = min(
                        ceil_div(TASKS, tasks), ceil_div(geometry.tile_count(tile), 4 * chunk)
                    )
                    kernels.append(cls(machine, rows, columns, block, parts, tile, chunk))
            for kernel in menu.shortlist(kernels, lambda x: x._cost(geometry), cls.shape):
                for data, gradient in itertools.product(
                    menu.types(geometry.data), menu.types(geometry.result)
                ):
                    slowdowns = (
                        1 if has_vectors(*x) else 10 for x in ((data, inputs), (gradient, outputs))
                    )
                    yield kernel.offer_for(
                        op, node, data, gradient, kernel._cost(geometry, *slowdowns)
                    )

    def lower(self, op: FilterGradient, routine: Routine) -> None:
        geometry = self.geometry(op, routine.inputs[0].type, routine.outputs[0].type)
        inputs, outputs = geometry.group_inputs, geometry.group_outputs
        task, taps = _Task(self, geometry, routine), self.partial_sums(routine)
        grid = self.parts, op.groups, ceil_div(inputs, self.block), ceil_div(outputs, self.columns)
        with routine.launch() as code, code.tasks(*grid) as (part, group, block_at, panel_at):
            for block in code.spans(inputs, self.block, first=block_at, count=1):
                for panel in code.spans(outputs, self.columns, first=panel_at, count=1):
                    channels = Span(group * inputs + block.start, block.size)
                    filters = Span(group * outputs + panel.start, panel.size)
                    task.sum_part(code, part, channels, filters)
                    own = taps.within(part).at((filters.start, block.start, 0, 0))
                    task.write_taps(code, block.size, panel.size, own)
        self.add_parts(op, routine, taps)

    def _cost(self, geometry: Geometry, of_data: float = 1, of_gradient: float = 1) -> float:
        """The factors slow down the transforms of operands that do not lie in vectors."""
        machine, inputs, outputs = self.machine, geometry.group_inputs, geometry.group_outputs
        forward, spread, gather = _matrices(self.tile, geometry)
        positions, chunks = len(forward) ** 2, ceil_div(geometry.tile_count(self.tile), self.chunk)
        blocks, panels = ceil_div(inputs, self.block), ceil_div(outputs, self.columns)
        block = min(self.block, inputs)

        transforming = (
            panels * ceil_div(inputs, machine.lanes) * transform_cycles(forward) * of_data
        )
        transforming += (
            blocks * ceil_div(outputs, machine.lanes) * transform_cycles(spread) * of_gradient
        )
        products = positions * inputs / block * self.arithmetic(block, outputs, self.chunk + 3)
        own = 4 * positions * (block * self.columns + self.chunk * (block + self.columns))
        staged = (
            4 * positions * (inputs * outputs + self.chunk * (inputs * panels + outputs * blocks))
        )
        staging = costs.traffic(machine, 2 * staged, resident=0.6 * own)
        each = self.chunk * transforming + costs.overlapped(products, staging)
        ending = (
            self.parts * inputs * ceil_div(outputs, machine.lanes) * 2 * transform_cycles(gather)
        )
        reading = costs.traffic(
            machine, panels * geometry.data.nbytes + blocks * geometry.result.nbytes
        )
        return costs.launch(geometry.groups * (chunks * each + ending) + reading, TASKS)


class _Task:
    """Its planes of scratch space are indexed by two axes of a matrix, then by position."""

    def __init__(self, kernel: WinogradGradient, geometry: Geometry, routine: Routine) -> None:
        self._kernel, self._geometry, self._lanes = kernel, geometry, kernel.machine.lanes
        self._forward, self._spread, self._gather = _matrices(kernel.tile, geometry)
        self._data, self._gradient, *_ = routine.inputs
        self._side, block = len(self._forward), min(kernel.block, geometry.group_inputs)
        self._inputs = self._planes(routine, kernel.chunk, block)
        self._outputs = self._planes(routine, kernel.chunk, kernel.columns)
        self._sums = self._planes(routine, block, kernel.columns)

    def sum_part(self, code: Code, part: Expr, channels: Span, filters: Span) -> None:
        kernel, side = self._kernel, self._side
        with code.loops([side, side, channels.size]) as (y, x, row):
            for column in code.vectors(filters.size, self._lanes):
                self._sums.store(code, (row, column, y, x), constant(0, DType.f32))
        tiles = self._geometry.tile_count(kernel.tile)
        for chunk in kernel.chunks_of(code, part, ceil_div(tiles, kernel.chunk)):
            (above, _), (before, _) = self._geometry.pads[2:]
            self._transform(
                code, chunk, self._data, channels, (above, before), self._forward, self._inputs
            )
            self._transform(
                code, chunk, self._gradient, filters, (0, 0), self._spread, self._outputs
            )
            with code.loop(side * side) as position:
                self._multiply(code, (0, 0, 0, position), channels.size, filters.size)

    def write_taps(self, code: Code, channels: int, filters: int, taps: View) -> None:
        with code.loop(channels) as channel:
            for span in code.spans(filters, self._lanes):
                sums, own = (
                    self._sums.at((channel, span.start, 0, 0)),
                    taps.at((span.start, channel, 0, 0)),
                )
                transform(code, self._gather, span.size, tile_in(sums), tile_into(code, own))

    def _planes(self, routine: Routine, rows: int, columns: int) -> View:
        """Each starts one cache line later than it might, or all would share a cache set."""
        side, plane = self._side, (ceil_div(rows * columns, LINE) | 1) * LINE
        view = routine.scratch(TensorType.plain(DType.f32, (side, side, plane)), per_thread=True)
        matrix = (Digit(rows, columns),), (Digit(columns, 1),)
        return replace(view, strides=Strides((*matrix, *view.strides.axes[:2])))

    def _transform(
        self,
        code: Code,
        chunk: Expr,
        images: View,
        channels: Span,
        pads: Sequence[int],
        matrix: Matrix,
        planes: View,
    ) -> None:
        kernel, (*_, height, width), reach = self._kernel, images.type.shape, len(matrix[0])
        tiles, grid = self._geometry.tile_count(kernel.tile), self._geometry.tile_grid(kernel.tile)
        with code.loop(kernel.chunk) as slot:
            number = index(chunk * kernel.chunk + slot)
            sample, down, across = unflatten(tirx.min(number, tiles - 1), grid)
            # Slots after the last tile read below the image, and so hold zeros.
            top = tirx.Select(number < tiles, index(down * kernel.tile - pads[0]), index(height))
            top, left = code.let(top), code.let(index(across * kernel.tile - pads[1]))
            inside = tirx.all(top >= 0, top + reach <= height, left >= 0, left + reach <= width)
            for condition, checked in ((inside, ()), (tirx.Not(inside), (2, 3))):
                with code.when(condition):
                    for span in code.spans(channels.size, self._lanes):
                        load = tile_at(
                            images, (sample, channels.start + span.start, top, left), checked
                        )
                        store = tile_into(code, planes.at((slot, span.start, 0, 0)))
                        transform(code, matrix, span.size, load, store)

    def _multiply(self, code: Code, position: Sequence[Expr], channels: int, filters: int) -> None:
        inputs, outputs, sums = (x.at(position) for x in (self._inputs, self._outputs, self._sums))

        def term(first: Expr, row: Expr, column: Expr, slot: Sequence[Expr]) -> Expr:
            return inputs[*slot, first + row, 0, 0] * outputs[*slot, column, 0, 0]

        for rows in code.spans(channels, self._kernel.rows):
            size, depth = (rows.size, filters), [self._kernel.chunk]
            tile = reduce_tile(code, size, self._lanes, depth, partial(term, rows.start))
            for row, column in code.tile(*size, self._lanes):
                place = rows.start + row, column, 0, 0
                sums.store(code, place, sums[place] + tile(row, column))


def _matrices(tile: int, geometry: Geometry) -> tuple[Matrix, Matrix, Matrix]:
    """For the data, for the gradient, and for the sums."""
    own = transforms(tile, geometry.winograd_taps)
    spread, gather = (list(map(list, zip(*x, strict=True))) for x in (own.output, own.weights))
    return own.input, spread, gather
