"""Reductions along axes, moments and softmax."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.combiners import COMBINERS, MAX, SUM, Combiner
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.reduction_groups import Teams
from layoutc.codegen.kernel.layout_options import axes_inward, following
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.codegen.tir.formulas import (
    constant,
    converted,
    dtype_of,
    lower_formula,
    mean_and_variance,
)
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, Axes, DType, Node, TensorType, call
from layoutc.ops import Moments, Reduce, Softmax
from layoutc.passes.selection import Candidate

AxisOp = Reduce | Moments | Softmax
Finish = Callable[[Block, Expr, Sequence[Expr]], None]  # of a line and its totals

_LONGEST_SHARE = 32  # beyond this, a line is cut into parts if the chip has room for them


@dataclass(frozen=True)
class _Lines:
    """A tensor as lines along the reduced axes, both counted in the order of its memory."""

    type: TensorType
    axes: Axes

    @property
    def teams(self) -> Teams:
        length = math.prod(self.type.shape[axis] for axis in self.axes)
        is_along = any(axis in self.axes for axis in axes_inward(self.type)[-1:])
        return Teams(self.type.size // length, length, is_along)

    def index(self, line: Expr, at: Expr = 0) -> list[Expr]:
        index: dict[int, Expr] = {}
        for flat, is_reduced in ((line, False), (at, True)):
            own = [axis for axis in axes_inward(self.type) if (axis in self.axes) == is_reduced]
            index |= zip(own, unflatten(flat, [self.type.shape[a] for a in own]), strict=True)
        return [index.get(axis, 0) for axis in range(self.type.rank)]


@dataclass(frozen=True)
class Reduction(CudaKernel):
    """With several `parts`, one launch combines each part of a line, and a second the parts."""

    name = "reduction"
    ops = (Reduce, Moments, Softmax)

    parts: int

    @classmethod
    def candidates(cls, op: AxisOp, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        gpu = menu.machine
        for data in menu.arriving(node.inputs[0].type):
            teams, passes = _Lines(data, op.axes).teams, 3 if isinstance(op, Softmax) else 1
            room = 1 if isinstance(op, Softmax) else ceil_div(4 * gpu.multiprocessors, teams.blocks)
            parts = min(ceil_div(teams.share, _LONGEST_SHARE), room)
            loads = passes * ceil_div(teams.share, 4 * parts)
            cost = costs.streaming(gpu, passes * data.nbytes, serial_loads=loads)
            cost += costs.streaming(gpu, 0) * (parts > 1)
            layouts = [following(data.layout, result) for result in node.types]
            yield cls(gpu, parts).offer([data.layout], layouts, cost)

    def lower(self, op: AxisOp, routine: Routine) -> None:
        (data,) = routine.inputs
        lines = _Lines(data.type, op.axes)
        length, dtype = lines.teams.length, data.type.dtype

        def finish(code: Block, line: Expr, totals: Sequence[Expr]) -> None:
            if isinstance(op, Moments):
                totals = mean_and_variance(totals[0], totals[1], length)
            elif isinstance(op, Reduce) and op.kind == "mean":
                totals = [totals[0] / constant(length, dtype_of(totals[0]))]
            for result, value in zip(routine.outputs, converted(totals, dtype), strict=True):
                result.store(code, lines.index(line), value)

        match op:
            case Softmax():
                _softmax(routine, lines)
            case Moments():
                self._combine(routine, lines, DType.f64, 2, SUM, finish)
            case Reduce(kind=kind):
                # Each factor's rounding counts in full, however a product is cut up.
                terms = length if kind == "product" else lines.teams.share // self.parts
                wide = COMBINERS[kind].accumulator_dtype(dtype, terms)
                self._combine(routine, lines, wide, 1, COMBINERS[kind], finish)

    def _combine(
        self,
        routine: Routine,
        lines: _Lines,
        dtype: DType,
        powers: int,
        combiner: Combiner,
        finish: Finish,
    ) -> None:
        """Combine the elements, and with two `powers` their squares as well."""
        whole, (data,) = lines.teams, routine.inputs
        stretch = ceil_div(whole.length, self.parts)
        shape = self.parts, powers, whole.lines
        partial = routine.scratch(TensorType.plain(dtype, shape)) if self.parts > 1 else None
        teams = Teams(self.parts * whole.lines, stretch, whole.is_along)
        with launch(routine) as code, teams.assembled(code) as team:
            part, line = unflatten(team.line, [self.parts, whole.lines])
            with team.summing(dtype, powers, combiner) as tally:
                at = part * stretch + tally.position
                with code.when(code.index(at) < whole.length):
                    (value,) = map(code.let, converted([data[lines.index(line, at)]], dtype))
                    tally.add([value, value * value][:powers])
            with team.leader():
                if partial:
                    for power, total in enumerate(tally.totals):
                        partial.store(code, (part, power, line), total)
                else:
                    finish(code, line, tally.totals)
        if partial:
            combine_parts(routine, partial, combiner, finish)


def combine_parts(routine: Routine, partial: View, combiner: Combiner, finish: Finish) -> None:
    """A launch that finishes totals which lie by part, power and line."""
    parts, powers, lines = partial.type.shape
    with launch(routine) as code, Teams(lines, parts, is_along=False).assembled(code) as team:
        with team.summing(partial.type.dtype, powers, combiner) as tally:
            tally.add([partial[tally.position, power, team.line] for power in range(powers)])
        with team.leader():
            finish(code, team.line, tally.totals)


def _softmax(routine: Routine, lines: _Lines) -> None:
    (data,), (result,), dtype = routine.inputs, routine.outputs, lines.type.dtype
    with launch(routine) as code, lines.teams.assembled(code) as team:
        with team.summing(dtype, 1, MAX) as largest:
            largest.add([data[lines.index(team.line, largest.position)]])

        def power(at: Expr) -> Expr:
            arguments = [data[lines.index(team.line, at)], *largest.totals]
            return lower_formula(code, call("exp", Arg(0) - Arg(1)), arguments)

        with team.summing(SUM.accumulator_dtype(dtype, lines.teams.share), 1) as total:
            total.add([power(total.position)])
        inverse = code.let(constant(1, dtype) / converted(total.totals, dtype)[0])
        with team.positions() as at:
            result.store(code, lines.index(team.line, at), power(at) * inverse)
