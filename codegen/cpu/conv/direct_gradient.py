"""A filter's gradient by an implicit GEMM, which reads both operands where they lie.

for each part of k, group, block of rows, and panel of filters:   a task
    for each k-block of up to 256 pixels:   its data and gradient stay in cache
        for each tile of the block:
            sum over the pixels in registers, and add to the part's sums
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.channels import has_vectors
from layoutc.codegen.cpu.conv.filter_gradient import TASKS, CpuFilterGradient
from layoutc.codegen.cpu.gemm.base import tile_shapes
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.loops.padding import padded_input, padding_cost
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import FilterGradient
from layoutc.passes.selection import Candidate

_K_BLOCK, _BLOCK_M = 256, 600


@dataclass(frozen=True)
class _GradientProblem:
    """The GEMM of a forward convolution. If that is depthwise, each column has its own channel."""

    conv: ConvProblem

    @property
    def groups(self) -> int:
        return 1 if self.conv.is_depthwise else self.conv.groups

    @property
    def m(self) -> int:
        return self.conv.k

    @property
    def n(self) -> int:
        return self.conv.weights.shape[0] // self.groups

    @property
    def k_block(self) -> list[int]:
        """The extents of the pixels that one register tile sums: samples, then spatial axes."""
        batch, _, *image = self.conv.result.shape
        extents, room = [], _K_BLOCK
        for extent in (*image[::-1], batch):
            taken = max(count for count in range(1, min(extent, room) + 1) if extent % count == 0)
            extents.append(taken)
            room = room // extent if taken == extent else 1
        return extents[::-1]

    @property
    def k_grid(self) -> list[int]:
        """The k-blocks along the same axes."""
        batch, _, *image = self.conv.result.shape
        return [whole // own for whole, own in zip((batch, *image), self.k_block, strict=True)]

    def first_pixel(self, k_block: Expr) -> list[Expr]:
        place = unflatten(k_block, self.k_grid)
        return [at * extent for at, extent in zip(place, self.k_block, strict=True)]


@dataclass(frozen=True, eq=False)
class _GradientOperands:
    """The padded data and the gradient, for one panel and the k-block that starts at `corner`."""

    conv: ConvProblem
    data: View
    gradient: View
    group: Expr
    filters: Span
    corner: Index

    def term(self, first_row: Expr, row: Expr, column: Expr, pixel: Index) -> Expr:
        conv, filter = self.conv, self.filters.start + column
        *taps, channel = unflatten(first_row + row, [*conv.weights.shape[2:], conv.group_inputs])
        channel = filter if conv.is_depthwise else self.group * conv.group_inputs + channel
        sample, *position = (a + b for a, b in zip(self.corner, pixel, strict=True))
        unpadded = [replace(window, pads=(0, 0)) for window in conv.windows]
        seen = self.data[sample, channel, *tap_index(unpadded, position, taps)]
        return seen * self.gradient[sample, filter, *position]


@dataclass(frozen=True)
class CpuDirectGradient(CpuFilterGradient):
    """Takes any convolution. m counts taps and then channels."""

    name = "direct_gradient"

    @classmethod
    def candidates(
        cls, op: FilterGradient, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        conv = ConvProblem.of(op.forward, node.input_types[0], node.output.type)
        problem = _GradientProblem(conv)
        kernels = list(cls._schedules(options.machine, problem))
        for kernel in options.shortlist(kernels, lambda x: x._cost(problem), cls.kind):
            for data in options.types(conv.data):
                padding = padding_cost(options.machine, conv, data.layout)
                for gradient in options.types(conv.result):
                    cost = padding + _slowdown(problem, data, gradient) * kernel._cost(problem)
                    yield kernel.offer_for(op, node, data, gradient, cost)

    @classmethod
    def _schedules(cls, machine: Machine, problem: _GradientProblem) -> Iterator[Self]:
        blocks = ceil_div(problem.m, _BLOCK_M)
        for tile_m, tile_n in tile_shapes(machine, problem.m, problem.n, gathers_rows=True):
            block_m = ceil_div(problem.m, blocks * tile_m) * tile_m
            tasks = problem.groups * blocks * ceil_div(problem.n, tile_n)
            split_k = min(ceil_div(TASKS, tasks), math.prod(problem.k_grid))
            yield cls(machine, tile_m, tile_n, block_m, split_k)

    def lower(self, op: FilterGradient, routine: Routine) -> None:
        conv = ConvProblem.of(op.forward, routine.inputs[0].type, routine.outputs[0].type)
        problem, gradient = _GradientProblem(conv), routine.inputs[1]
        data, sums = padded_input(self.machine, routine, conv), self.partial_sums(routine)
        matrices = sums.merged([[0], [1], [*range(3, sums.type.rank), 2]])  # by part, n and m
        blocks, panels = ceil_div(problem.m, self.block_m), ceil_div(problem.n, self.tile_n)

        grid = self.split_k, problem.groups, blocks, panels
        with routine.launch() as code, code.tasks(*grid) as (part, group, block, at):
            for panel in code.spans(problem.n, self.tile_n, first=at, count=1):
                filters = Span(group * problem.n + panel.start, panel.size)
                own = matrices.at((part, filters.start, 0))
                for rows in self.row_tiles(code, problem.m, block):
                    for row, column in code.tile(rows.size, panel.size, self.machine.lanes):
                        own.store(code, (0, column, rows.start + row), constant(0, own.type.dtype))
                for k_block in self.k_blocks_of(code, part, math.prod(problem.k_grid)):
                    corner = problem.first_pixel(k_block)
                    operands = _GradientOperands(conv, data, gradient, group, filters, corner)
                    self._add_k_block(code, problem, operands, block, own)
        self.add_parts(op, routine, sums)

    def _add_k_block(
        self,
        code: Code,
        problem: _GradientProblem,
        operands: _GradientOperands,
        block: Expr,
        sums: View,
    ) -> None:
        lanes = self.machine.lanes
        for rows in self.row_tiles(code, problem.m, block):
            shape, term = (rows.size, operands.filters.size), partial(operands.term, rows.start)
            tile = reduce_tile(code, shape, lanes, problem.k_block, term)
            for row, column in code.tile(*shape, lanes):
                place = 0, column, rows.start + row
                sums.store(code, place, sums[place] + tile(row, column))

    def _cost(self, problem: _GradientProblem) -> float:
        conv, k_blocks = problem.conv, math.prod(problem.k_grid)
        each = self.compute_cycles(problem.m, problem.n, math.prod(problem.k_block) + 4)
        reading = ceil_div(problem.n, self.tile_n) * conv.data.nbytes
        reading += ceil_div(problem.m, self.block_m) * conv.result.nbytes
        memory = costs.traffic(self.machine, reading)
        return costs.launch(costs.overlapped(problem.groups * k_blocks * each, memory), TASKS)


def _slowdown(problem: _GradientProblem, data: TensorType, gradient: TensorType) -> float:
    """Vectors come from the gradient, and for depthwise filters from the data too."""
    sources = [gradient, data] if problem.conv.is_depthwise else [gradient]
    gathering = 1.0 if all(has_vectors(x, problem.n) for x in sources) else 8
    return gathering * (1 if Strides.of(data).is_contiguous(1) else 1.05)
