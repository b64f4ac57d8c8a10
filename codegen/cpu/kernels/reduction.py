"""Reductions along axes, moments and softmax.

If the innermost axis is kept, a tile holds vectors of results, and the reduced axes stream past it.
If it is reduced, each lane takes a share of the line, and the lanes are then combined by halves.
Softmax makes three passes: the maximum, the exponentials, and their scaling.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from layoutc.codegen.common.combiners import COMBINERS, MAX, SUM, Combiner
from layoutc.codegen.common.conv.statistics import mean_and_variance
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.lanes import across_lanes
from layoutc.codegen.cpu.loops.register_tile import TileValues, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Tile, Tiling
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span
from layoutc.codegen.tir.formulas import constant, dtype_of, inline_formula, lower_formula
from layoutc.codegen.tir.strides import Strides, major_to_minor, minor_axis
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, Axes, Formula, Node, TensorType, call
from layoutc.ir.sizes import highest, is_fixed, usual
from layoutc.ops import Moments, Reduce, Softmax, Sums
from layoutc.passes.selection import Candidate

AxisOp = Reduce | Moments | Softmax | Sums
Element = Callable[[Index, Expr, Expr], Expr]  # of an index, and its row and column

_VECTORS = 4
SOFTMAX_CYCLES = 30  # for each vector
_CYCLES_PER_VECTOR = {Reduce: 1.5, Moments: 8, Softmax: SOFTMAX_CYCLES, Sums: 4}


@dataclass(frozen=True)
class CpuReduction(CpuKernel):
    """Reads any order of axes. One task takes a whole line."""

    name = "reduction"
    ops = (Reduce, Moments, Softmax, Sums)

    @classmethod
    def candidates(cls, op: AxisOp, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        nbytes = sum(operand.nbytes for operand in node.input_types)
        for data in options.arriving(_largest(node.input_types)):
            cost = Tiling.over(options.machine, data).cost(_CYCLES_PER_VECTOR[type(op)], nbytes)
            inputs = [
                data.layout if x.shape == data.shape else broadcast_layout(data.layout, x)
                for x in node.input_types
            ]
            layouts = [broadcast_layout(data.layout, result) for result in node.types]
            yield cls(options.machine).offer(inputs, layouts, cost)

    def lower(self, op: AxisOp, routine: Routine) -> None:
        data, whole = routine.inputs[0], _largest([view.type for view in routine.inputs])
        routine.may_overwrite = isinstance(op, Softmax)  # attention's scores can outgrow a cache
        with routine.launch() as code:
            for tile in self._tiling(op, whole).tiles(code):
                lines = _TileLines(code, tile, whole, op.axes)
                match op:
                    case Reduce():
                        _reduce(lines, op, data, *routine.outputs)
                    case Moments():
                        _moments(lines, data, *routine.outputs)
                    case Softmax():
                        _softmax(lines, data, *routine.outputs)
                    case Sums():
                        for formula, result in zip(op.formulas, routine.outputs, strict=True):
                            _sum(lines, formula, routine.inputs, result)

    def _tiling(self, op: AxisOp, data: TensorType) -> Tiling:
        """A tiling over the axes that are kept. If the innermost is not, its tiles are scalars."""
        kept = op.reduced(data)
        effort = math.prod(data.shape[axis] for axis in op.axes) * (
            8 if isinstance(op, Softmax) else 1
        )
        tiling = Tiling.over(self.machine, kept.with_layout(data.layout), vectors=4, effort=effort)
        if tiling.vector_axis == minor_axis(data):
            return tiling
        return replace(tiling, vector_axis=None, row_axis=None)


@dataclass(frozen=True)
class _TileLines:
    """The elements that each entry of a tile stands for."""

    code: Code
    tile: Tile
    data: TensorType
    axes: Axes

    @property
    def length(self) -> int:
        return math.prod(self.data.shape[axis] for axis in self.axes)

    def combine(self, element: Element, combiner: Combiner = SUM) -> TileValues:
        dtype = dtype_of(element([0] * self.data.rank, 0, 0))
        if (wide := combiner.accumulator_dtype(dtype, self.length)) is dtype:
            return self._combine(element, combiner)
        totals = self._combine(lambda *where: element(*where).astype(wide.value), combiner)
        return lambda row, column: totals(row, column).astype(dtype.value)

    def _combine(self, element: Element, combiner: Combiner) -> TileValues:
        outer, along = self._split_axes()
        extents = [self.data.shape[axis] for axis in outer]
        lanes = self.tile.tiling.machine.lanes
        if along is None:
            return reduce_tile(
                self.code,
                self.tile.shape,
                lanes,
                extents,
                lambda row, column, at: element(self._index(row, column, outer, at), row, column),
                combiner,
            )

        # The innermost axis is reduced: each lane combines its share, then the lanes combine.
        def by_lane(first: int, steps: int, width: int) -> TileValues:
            def term(_: Expr, lane: Expr, at: Index) -> Expr:
                position = [*at[:-1], first + at[-1] * width + lane]
                return element(self._index(0, 0, [*outer, along], position), 0, 0)

            return reduce_tile(self.code, (1, width), lanes, [*extents, steps], term, combiner)

        extent = self.data.shape[along]
        # Several vectors at once hide the latency of combining, if the line is long enough.
        widths = [_VECTORS * lanes] * (usual(extent) >= 2 * _VECTORS * lanes) + [lanes]
        first, shares = 0, []
        for width in [*widths, extent % lanes if is_fixed(extent % lanes) else 1]:
            if width and highest(steps := (extent - first) // width):
                shares.append(
                    across_lanes(self.code, by_lane(first, steps, width), width, lanes, combiner)
                )
                first += steps * width
        total = reduce(lambda a, b: self.code.let(combiner.combine(a, b)), shares)
        return lambda row, column: total

    def elements(self) -> Iterator[tuple[list[Expr], Expr, Expr]]:
        """Loop over every element: its index, and its row and column in the tile."""
        outer, along = self._split_axes()
        lanes = self.tile.tiling.machine.lanes
        with self.code.loops([self.data.shape[axis] for axis in outer]) as at:
            if along is None:
                for row, column in self.tile.elements(self.code):
                    yield self._index(row, column, outer, at), row, column
                return
            for span in self.code.spans(self.data.shape[along], lanes):
                for lane in self.code.vectors(span.size, lanes):
                    yield self._index(0, 0, [*outer, along], [*at, span.start + lane]), 0, 0

    def _split_axes(self) -> tuple[list[int], int | None]:
        """The reduced axes, but for the innermost of all, which comes apart if it is one."""
        axes = major_to_minor(self.data)
        reduced = [axis for axis in axes if axis in self.axes]
        if reduced and reduced[-1] == axes[-1]:
            return reduced[:-1], reduced[-1]
        return reduced, None

    def _index(self, row: Expr, column: Expr, axes: list[int], at: Index) -> list[Expr]:
        moved = dict(zip(axes, at, strict=True))
        return [moved.get(axis, x) for axis, x in enumerate(self.tile.index(row, column))]


def _reduce(lines: _TileLines, op: Reduce, data: View, result: View) -> None:
    def element(index: Index, *_: Expr) -> Expr:
        return data[index]

    combined = lines.combine(element, COMBINERS[op.kind])
    for row, column in lines.tile.elements(lines.code):
        value = combined(row, column)
        if op.kind == "mean":
            value /= constant(lines.length, dtype_of(value))
        result.store(lines.code, lines.tile.index(row, column), value)


def _sum(lines: _TileLines, formula: Formula, inputs: Sequence[View], result: View) -> None:
    def element(index: Index, *_: Expr) -> Expr:
        return inline_formula(formula, [view[index] for view in inputs])

    total = lines.combine(element)
    for row, column in lines.tile.elements(lines.code):
        result.store(lines.code, lines.tile.index(row, column), total(row, column))


def _largest(operands: Sequence[TensorType]) -> TensorType:
    return max(operands, key=lambda operand: usual(operand.size))


def _moments(lines: _TileLines, data: View, *results: View) -> None:
    def element(index: Index, *_: Expr) -> Expr:
        return data[index].astype("float64")

    total = lines.combine(element)
    squares = lines.combine(lambda *where: element(*where) * element(*where))
    for row, column in lines.tile.elements(lines.code):
        moments = mean_and_variance(total(row, column), squares(row, column), lines.length)
        for result, value in zip(results, moments, strict=True):
            index = lines.tile.index(row, column)
            result.store(lines.code, index, value.astype(result.type.dtype.value))


def softmax_of_row(code: Code, machine: Machine, row: View, length: int) -> None:
    """In place, of so many elements that lie side by side from the view's origin on."""
    type = row.type.with_shape((length,))
    row = replace(row, type=type, strides=Strides.of(type))
    tile = Tile(Tiling(machine, type, None, None, rows=1, columns=1), {0: Span(0, 1)})
    _softmax(_TileLines(code, tile, type, (0,)), row, row)


def _softmax(lines: _TileLines, data: View, result: View) -> None:
    largest = lines.combine(lambda index, *_: data[index], MAX)
    for index, row, column in lines.elements():
        arguments = [data[index], largest(row, column)]
        power = lower_formula(lines.code, call("exp", Arg(0) - Arg(1)), arguments)
        result.store(lines.code, index, power)
    total = lines.combine(lambda index, *_: result[index])
    for index, row, column in lines.elements():
        inverse = constant(1, result.type.dtype) / total(row, column)
        result.store(lines.code, index, result[index] * inverse)
