"""Reductions along axes, moments and softmax.

A group of threads reduces each line, in registers and then from thread to thread. If there are
too few lines to fill the GPU, each is cut into parts, and a second launch combines those.
Softmax reads its line three times: for the maximum, the sum, and the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.combiners import COMBINERS, MAX, SUM, Combiner
from layoutc.codegen.common.conv.statistics import mean_and_variance
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.reduction_groups import (
    Finish,
    ReducedLines,
    ReductionGrid,
    combine_parts,
)
from layoutc.codegen.cuda.loops.vectors import Accumulators
from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant, converted, dtype_of, lower_formula
from layoutc.ir import Arg, DType, Node, TensorType, call
from layoutc.ops import Moments, Reduce, Softmax
from layoutc.passes.selection import Candidate

AxisOp = Reduce | Moments | Softmax

_LONGEST_SHARE = 32  # beyond this, a line is cut into parts if the chip has room for them


@dataclass(frozen=True)
class CudaReduction(CudaKernel):
    """Reads any order of axes, and cuts each line into so many `parts`."""

    name = "reduction"
    ops = (Reduce, Moments, Softmax)

    parts: int

    @classmethod
    def candidates(cls, op: AxisOp, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        gpu = options.machine
        for data in options.arriving(node.inputs[0].type):
            grid, passes = ReducedLines(data, op.axes).grid, 3 if isinstance(op, Softmax) else 1
            room = 1 if isinstance(op, Softmax) else ceil_div(4 * gpu.multiprocessors, grid.blocks)
            parts = min(ceil_div(grid.share, _LONGEST_SHARE), room)
            loads = passes * ceil_div(grid.share, 4 * parts)
            cost = costs.streaming(gpu, passes * data.nbytes, serial_loads=loads)
            cost += costs.streaming(gpu, 0) * (parts > 1)
            layouts = [broadcast_layout(data.layout, result) for result in node.types]
            yield cls(gpu, parts).offer([data.layout], layouts, cost)

    def lower(self, op: AxisOp, routine: Routine) -> None:
        (data,) = routine.inputs
        lines = ReducedLines(data.type, op.axes)
        length, dtype = lines.grid.length, data.type.dtype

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
                terms = length if kind == "product" else lines.grid.share // self.parts
                wide = COMBINERS[kind].accumulator_dtype(dtype, terms)
                self._combine(routine, lines, wide, 1, COMBINERS[kind], finish)

    def _combine(
        self,
        routine: Routine,
        lines: ReducedLines,
        dtype: DType,
        moments: int,
        combiner: Combiner,
        finish: Finish,
    ) -> None:
        """Combine the elements, and with two `moments` their squares as well."""
        whole, (data,) = lines.grid, routine.inputs
        stretch = ceil_div(whole.length, self.parts)
        shape = self.parts, moments, whole.lines
        parts = routine.scratch(TensorType.plain(dtype, shape)) if self.parts > 1 else None
        grid = ReductionGrid(self.parts * whole.lines, stretch, whole.is_contiguous)
        with launch(routine) as code, grid.groups(code) as group:
            part, line = unflatten(group.line, [self.parts, whole.lines])
            own = Accumulators(code, dtype, moments, combiner)
            with group.positions() as position:
                at = part * stretch + position
                with code.when(code.index(at) < whole.length):
                    value = code.let(*converted([data[lines.index(line, at)]], dtype))
                    own.add([value, value * value][:moments])
            totals = group.all_reduce(own)
            with group.leader():
                if parts:
                    for moment, total in enumerate(totals):
                        parts.store(code, (part, moment, line), total)
                else:
                    finish(code, line, totals)
        if parts:
            combine_parts(routine, parts, combiner, finish)


def _softmax(routine: Routine, lines: ReducedLines) -> None:
    (data,), (result,), dtype = routine.inputs, routine.outputs, lines.type.dtype
    with launch(routine) as code, lines.grid.groups(code) as group:
        maxima = Accumulators(code, dtype, 1, MAX)
        with group.positions() as at:
            maxima.add([data[lines.index(group.line, at)]])
        (largest,) = group.all_reduce(maxima)

        def power(at: Expr) -> Expr:
            arguments = [data[lines.index(group.line, at)], largest]
            return lower_formula(code, call("exp", Arg(0) - Arg(1)), arguments)

        sums = Accumulators(code, SUM.accumulator_dtype(dtype, lines.grid.share), 1)
        with group.positions() as at:
            sums.add([power(at)])
        (total,) = converted(group.all_reduce(sums), dtype)
        inverse = code.let(constant(1, dtype) / total)
        with group.positions() as at:
            result.store(code, lines.index(group.line, at), power(at) * inverse)
