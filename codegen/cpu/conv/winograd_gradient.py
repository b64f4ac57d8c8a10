"""The gradient of 3×3 and 5×5 filters, by Winograd's algorithm transposed.

for each part of the tiles, group, block of channels, and panel of filters:   a task
    for each k-block of tiles:
        V = Bᵀ d B, and W = A dy Aᵀ     into the thread's scratch space
        M += Vᵀ × W                     a GEMM at each position; M stays in L2
    dg = Gᵀ M G                         into the part's sums
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradProblem, is_interior, winograd_taps
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.channels import has_vectors
from layoutc.codegen.cpu.conv.filter_gradient import TASKS, CpuFilterGradient
from layoutc.codegen.cpu.conv.winograd_transform import (
    tile_at,
    tile_in,
    tile_into,
    transform,
    transform_cycles,
)
from layoutc.codegen.cpu.gemm.base import tile_shapes
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.machine import Machine, odd_lines
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div, index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ops import FilterGradient
from layoutc.ops.winograd import Matrix, tiles_for
from layoutc.passes.selection import Candidate

_BLOCKS_M, _BLOCKS_K = (16, 32, 48, 64, 96, 128), (8, 16, 24, 32, 48, 64)
_LARGEST_TILE = 4  # the sums of larger ones outgrow the cache
_GATHERING = 10  # how much slower a transform is if its operand does not lie in vectors


@dataclass(frozen=True)
class CpuWinogradGradient(CpuFilterGradient):
    """m counts channels, and k tiles of `tile` by `tile` outputs, `block_k` at a time."""

    name = "winograd_gradient"

    tile: int
    block_k: int

    @classmethod
    def candidates(
        cls, op: FilterGradient, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        conv = ConvProblem.of(op.forward, node.input_types[0], node.output.type)
        if not options.choices.winograd or op.dtypes(conv.data).operand is not DType.f32:
            return
        for tile in (x for x in tiles_for(winograd_taps(conv)) if x <= _LARGEST_TILE):
            kernels = list(cls._schedules(options.machine, WinogradProblem(conv, tile)))
            for kernel in options.shortlist(kernels, lambda x: x._cost(conv), cls.kind):
                yield from kernel._offers(op, node, options, conv)

    @classmethod
    def _schedules(cls, machine: Machine, problem: WinogradProblem) -> Iterator[Self]:
        m, n, groups = problem.conv.group_inputs, problem.conv.group_outputs, problem.conv.groups
        for block_m, block_k in itertools.product(_BLOCKS_M, _BLOCKS_K):
            for tile_m, tile_n in tile_shapes(machine, min(block_m, m), n):
                tasks = groups * ceil_div(m, block_m) * ceil_div(n, tile_n)
                split_k = min(ceil_div(TASKS, tasks), ceil_div(problem.tiles, 4 * block_k))
                yield cls(machine, tile_m, tile_n, block_m, split_k, problem.tile, block_k)

    def _offers(
        self, op: FilterGradient, node: Node, options: CpuLayoutOptions, conv: ConvProblem
    ) -> Iterator[Candidate]:
        for data in options.types(conv.data):
            for gradient in options.types(conv.result):
                of_data = 1 if has_vectors(data, conv.group_inputs) else _GATHERING
                of_gradient = 1 if has_vectors(gradient, conv.group_outputs) else _GATHERING
                cost = self._cost(conv, of_data, of_gradient)
                yield self.offer_for(op, node, data, gradient, cost)

    def lower(self, op: FilterGradient, routine: Routine) -> None:
        conv = ConvProblem.of(op.forward, routine.inputs[0].type, routine.outputs[0].type)
        m, n = conv.group_inputs, conv.group_outputs
        stages = _GradientStages(self, WinogradProblem(conv, self.tile), routine)
        taps = self.partial_sums(routine)
        grid = self.split_k, op.groups, ceil_div(m, self.block_m), ceil_div(n, self.tile_n)
        with routine.launch() as code, code.tasks(*grid) as (part, group, block_at, panel_at):
            for block in code.spans(m, self.block_m, first=block_at, count=1):
                for panel in code.spans(n, self.tile_n, first=panel_at, count=1):
                    channels = Span(group * m + block.start, block.size)
                    filters = Span(group * n + panel.start, panel.size)
                    stages.sum_part(code, part, channels, filters)
                    own = taps.within(part).at((filters.start, block.start, 0, 0))
                    stages.write_taps(code, block.size, panel.size, own)
        self.add_parts(op, routine, taps)

    def _cost(self, conv: ConvProblem, of_data: float = 1, of_gradient: float = 1) -> float:
        """`of_data` and `of_gradient` slow down the transforms of those operands."""
        machine, problem = self.machine, WinogradProblem(conv, self.tile)
        m, n, k = conv.group_inputs, conv.group_outputs, self.block_k
        blocks, panels = ceil_div(m, self.block_m), ceil_div(n, self.tile_n)
        rows, positions = min(self.block_m, m), problem.positions
        for_data, for_gradient, for_sums = map(transform_cycles, _matrices(problem))

        transforming = panels * ceil_div(m, machine.lanes) * for_data * of_data
        transforming += blocks * ceil_div(n, machine.lanes) * for_gradient * of_gradient
        gemms = positions * m / rows * self.compute_cycles(rows, n, k + 3)
        own_bytes = 4 * positions * (rows * self.tile_n + k * (rows + self.tile_n))
        staged_bytes = 4 * positions * (m * n + k * (m * panels + n * blocks))
        staging = costs.traffic(machine, 2 * staged_bytes, resident=0.6 * own_bytes)
        k_block = k * transforming + costs.overlapped(gemms, staging)

        ending = self.split_k * m * ceil_div(n, machine.lanes) * 2 * for_sums
        reading = costs.traffic(machine, panels * conv.data.nbytes + blocks * conv.result.nbytes)
        work = conv.groups * (ceil_div(problem.tiles, k) * k_block + ending) + reading
        return costs.launch(work, TASKS)


class _GradientStages:
    """The code of one task. Its scratch space is indexed by a matrix's axes, then by position."""

    def __init__(
        self, kernel: CpuWinogradGradient, problem: WinogradProblem, routine: Routine
    ) -> None:
        self._kernel, self._problem, self._lanes = kernel, problem, kernel.machine.lanes
        self._for_data, self._for_gradient, self._for_sums = _matrices(problem)
        self._data, self._gradient, *_ = routine.inputs
        rows = min(kernel.block_m, problem.conv.group_inputs)
        self._inputs = self._planes(routine, kernel.block_k, rows)
        self._outputs = self._planes(routine, kernel.block_k, kernel.tile_n)
        self._sums = self._planes(routine, rows, kernel.tile_n)

    def sum_part(self, code: Code, part: Expr, channels: Span, filters: Span) -> None:
        kernel, problem = self._kernel, self._problem
        with code.loops([problem.side, problem.side, channels.size]) as (y, x, row):
            for column in code.vectors(filters.size, self._lanes):
                self._sums.store(code, (row, column, y, x), constant(0, DType.f32))
        (above, _), (before, _) = problem.conv.pads[2:]
        operands = [
            (self._data, channels, (above, before), self._for_data, self._inputs),
            (self._gradient, filters, (0, 0), self._for_gradient, self._outputs),
        ]
        for k_block in kernel.k_blocks_of(code, part, ceil_div(problem.tiles, kernel.block_k)):
            for operand in operands:
                self._transform(code, k_block, *operand)
            with code.loop(problem.positions) as position:
                self._multiply(code, (0, 0, 0, position), channels.size, filters.size)

    def write_taps(self, code: Code, channels: int, filters: int, taps: View) -> None:
        with code.loop(channels) as channel:
            for span in code.spans(filters, self._lanes):
                load = tile_in(self._sums.at((channel, span.start, 0, 0)))
                store = tile_into(code, taps.at((span.start, channel, 0, 0)))
                transform(code, self._for_sums, span.size, load, store)

    def _planes(self, routine: Routine, rows: int, columns: int) -> View:
        shape = self._problem.side, self._problem.side, odd_lines(rows * columns)
        view = routine.scratch(TensorType.plain(DType.f32, shape), per_thread=True)
        matrix = (Mode(rows, columns),), (Mode(columns, 1),)
        return replace(view, strides=Strides((*matrix, *view.strides.axes[:2])))

    def _transform(
        self,
        code: Code,
        k_block: Expr,
        images: View,
        channels: Span,
        pads: Sequence[int],
        matrix: Matrix,
        planes: View,
    ) -> None:
        block_k, tiles = self._kernel.block_k, self._problem.tiles
        height, width = images.type.shape[2:]
        with code.loop(block_k) as k:
            number = index(k_block * block_k + k)
            sample, y, x = self._problem.output_corner(tirx.min(number, tiles - 1))
            # Tiles after the last read below the image, and so hold zeros.
            top = code.let(tirx.Select(number < tiles, index(y - pads[0]), index(height)))
            left = code.let(index(x - pads[1]))
            inside = is_interior(top, left, len(matrix[0]), height, width)
            for condition, checked in ((inside, ()), (tirx.Not(inside), (2, 3))):
                with code.when(condition):
                    for span in code.spans(channels.size, self._lanes):
                        origin = sample, channels.start + span.start, top, left
                        store = tile_into(code, planes.at((k, span.start, 0, 0)))
                        transform(code, matrix, span.size, tile_at(images, origin, checked), store)

    def _multiply(self, code: Code, position: Index, m: int, n: int) -> None:
        inputs, outputs, sums = (x.at(position) for x in (self._inputs, self._outputs, self._sums))

        def term(first: Expr, row: Expr, column: Expr, k: Index) -> Expr:
            return inputs[*k, first + row, 0, 0] * outputs[*k, column, 0, 0]

        for rows in code.spans(m, self._kernel.tile_m):
            shape, extents = (rows.size, n), [self._kernel.block_k]
            tile = reduce_tile(code, shape, self._lanes, extents, partial(term, rows.start))
            for row, column in code.tile(*shape, self._lanes):
                place = rows.start + row, column, 0, 0
                sums.store(code, place, sums[place] + tile(row, column))


def _matrices(problem: WinogradProblem) -> tuple[Matrix, Matrix, Matrix]:
    """Bᵀ for the data, A for the gradient, and Gᵀ for the sums."""
    forward = problem.matrices
    return forward.input, _transposed(forward.output), _transposed(forward.weights)


def _transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]
