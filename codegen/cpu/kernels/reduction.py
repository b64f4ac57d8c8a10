"""Reductions along axes, moments and softmax."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from layoutc.codegen.common.combiners import COMBINERS, MAX, SUM, Combiner
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.register_tile import Tile, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Patch, Sweep
from layoutc.codegen.kernel.layout_options import axes_inward, following
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import (
    constant,
    dtype_of,
    inline_formula,
    lower_formula,
    mean_and_variance,
)
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, Axes, Formula, Node, TensorType, call
from layoutc.ops import Moments, Reduce, Softmax, Sums
from layoutc.passes.selection import Candidate

AxisOp = Reduce | Moments | Softmax | Sums
Element = Callable[[Sequence[Expr], Expr, Expr], Expr]  # of an index, and its row and column

_CYCLES_PER_VECTOR = {Reduce: 1.5, Moments: 8, Softmax: 30, Sums: 4}


@dataclass(frozen=True)
class Reduction(CpuKernel):
    name = "reduction"
    ops = (Reduce, Moments, Softmax, Sums)

    @classmethod
    def candidates(cls, op: AxisOp, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        nbytes = sum(operand.nbytes for operand in node.input_types)
        for data in menu.arriving(_largest(node.input_types)):
            cost = Sweep.over(menu.machine, data).cost(_CYCLES_PER_VECTOR[type(op)], nbytes)
            inputs = [
                data.layout if x.shape == data.shape else following(data.layout, x)
                for x in node.input_types
            ]
            layouts = [following(data.layout, result) for result in node.types]
            yield cls(menu.machine).offer(inputs, layouts, cost)

    def lower(self, op: AxisOp, routine: Routine) -> None:
        data, whole = routine.inputs[0], _largest([view.type for view in routine.inputs])
        with routine.launch() as code:
            for patch in self._sweep(op, whole).patches(code):
                lines = _Lines(code, patch, whole, op.axes)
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

    def _sweep(self, op: AxisOp, data: TensorType) -> Sweep:
        """A sweep over the axes that are kept. If the innermost is not, its tiles are scalars."""
        kept = op.reduced(data)
        effort = data.size // kept.size * (8 if isinstance(op, Softmax) else 1)
        sweep = Sweep.over(self.machine, kept.with_layout(data.layout), vectors=4, effort=effort)
        if sweep.vector_axis in axes_inward(data)[-1:]:
            return sweep
        return replace(sweep, vector_axis=None, row_axis=None)


@dataclass(frozen=True)
class _Lines:
    """The elements that each entry of a tile stands for."""

    code: Code
    patch: Patch
    data: TensorType
    axes: Axes

    @property
    def length(self) -> int:
        return math.prod(self.data.shape[axis] for axis in self.axes)

    def combine(self, element: Element, combiner: Combiner = SUM) -> Tile:
        dtype = dtype_of(element([0] * self.data.rank, 0, 0))
        if (wide := combiner.accumulator_dtype(dtype, self.length)) is dtype:
            return self._combine(element, combiner)
        totals = self._combine(lambda *where: element(*where).astype(wide.value), combiner)
        return lambda row, column: totals(row, column).astype(dtype.value)

    def _combine(self, element: Element, combiner: Combiner) -> Tile:
        outer, along = self._split_axes()
        depth = [self.data.shape[axis] for axis in outer]
        lanes = self.patch.sweep.machine.lanes
        if along is None:
            return reduce_tile(
                self.code,
                self.patch.shape,
                lanes,
                depth,
                lambda row, column, at: element(self._index(row, column, outer, at), row, column),
                combiner,
            )

        # The innermost axis is reduced: each lane combines its share, then the lanes combine.
        def partial(first: int, steps: int, width: int) -> Tile:
            def term(_: Expr, lane: Expr, at: Sequence[Expr]) -> Expr:
                position = [*at[:-1], first + at[-1] * width + lane]
                return element(self._index(0, 0, [*outer, along], position), 0, 0)

            return reduce_tile(self.code, (1, width), lanes, [*depth, steps], term, combiner)

        whole, rest = divmod(self.data.shape[along], lanes)
        shares = []
        for first, steps, width in ((0, whole, lanes), (whole * lanes, 1, rest)):
            if steps and width:
                tile = partial(first, steps, width)
                shares += [self.code.let(tile(0, lane)) for lane in range(width)]
        total = reduce(lambda a, b: self.code.let(combiner.combine(a, b)), shares)
        return lambda row, column: total

    def elements(self) -> Iterator[tuple[list[Expr], Expr, Expr]]:
        """Loop over every element: its index, and its row and column in the tile."""
        outer, along = self._split_axes()
        lanes = self.patch.sweep.machine.lanes
        with self.code.loops([self.data.shape[axis] for axis in outer]) as at:
            if along is None:
                for row, column in self.patch.elements(self.code):
                    yield self._index(row, column, outer, at), row, column
                return
            for span in self.code.spans(self.data.shape[along], lanes):
                for lane in self.code.vectors(span.size, lanes):
                    yield self._index(0, 0, [*outer, along], [*at, span.start + lane]), 0, 0

    def _split_axes(self) -> tuple[list[int], int | None]:
        """The reduced axes, but for the innermost of all, which comes apart if it is one."""
        inward = axes_inward(self.data)
        reduced = [axis for axis in inward if axis in self.axes]
        if reduced and reduced[-1] == inward[-1]:
            return reduced[:-1], reduced[-1]
        return reduced, None

    def _index(self, row: Expr, column: Expr, axes: list[int], at: Sequence[Expr]) -> list[Expr]:
        moved = dict(zip(axes, at, strict=True))
        return [moved.get(axis, x) for axis, x in enumerate(self.patch.index(row, column))]


def _reduce(lines: _Lines, op: Reduce, data: View, result: View) -> None:
    def element(index: Sequence[Expr], *_: Expr) -> Expr:
        return data[index]

    combined = lines.combine(element, COMBINERS[op.kind])
    for row, column in lines.patch.elements(lines.code):
        value = combined(row, column)
        if op.kind == "mean":
            value /= constant(lines.length, dtype_of(value))
        result.store(lines.code, lines.patch.index(row, column), value)


def _sum(lines: _Lines, formula: Formula, inputs: Sequence[View], result: View) -> None:
    total = lines.combine(
        lambda index, *_: inline_formula(formula, [view[index] for view in inputs])
    )
    for row, column in lines.patch.elements(lines.code):
        result.store(lines.code, lines.patch.index(row, column), total(row, column))


def _largest(operands: Sequence[TensorType]) -> TensorType:
    return max(operands, key=lambda operand: operand.size)


def _moments(lines: _Lines, data: View, *results: View) -> None:
    def element(index: Sequence[Expr], *_: Expr) -> Expr:
        return data[index].astype("float64")

    total = lines.combine(element)
    squares = lines.combine(lambda *where: element(*where) * element(*where))
    for row, column in lines.patch.elements(lines.code):
        moments = mean_and_variance(total(row, column), squares(row, column), lines.length)
        for result, value in zip(results, moments, strict=True):
            index = lines.patch.index(row, column)
            result.store(lines.code, index, value.astype(result.type.dtype.value))


def _softmax(lines: _Lines, data: View, result: View) -> None:
    largest = lines.combine(lambda index, *_: data[index], MAX)
    for index, row, column in lines.elements():
        power = lower_formula(
            lines.code, call("exp", Arg(0) - Arg(1)), [data[index], largest(row, column)]
        )
        result.store(lines.code, index, power)
    total = lines.combine(lambda index, *_: result[index])
    for index, row, column in lines.elements():
        inverse = constant(1, result.type.dtype) / total(row, column)
        result.store(lines.code, index, result[index] * inverse)
