"""The bilinear samples of one of RoiAlign's bins, which all its channels share."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from tvm import tirx

from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import constant, dtype_of, lower_formula, maximum
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, Formula, call
from layoutc.ops import RoiAlign
from layoutc.ops.detection import most_samples


@dataclass(frozen=True)
class BilinearSample:
    """The row, column and weight of each of the four pixels around a point."""

    taps: Sequence[tuple[Expr, Expr, Expr]]
    is_outside: Expr


class BinSide:
    """The samples of a bin along one axis: there are `count`, and `taken` from the `first` on."""

    def __init__(
        self, code: Code, samples: int, bins: int, extent: int, start: Expr, length: Expr, bin: Expr
    ) -> None:
        self._code, self._extent, dtype = code, extent, dtype_of(start)
        self._step = self._value(Arg(0) / bins, length)
        self._corner = self._value(Arg(0) + Arg(1) * Arg(2), start, self._real(bin), self._step)
        self.count, self._first, self.taken = constant(samples, dtype), constant(0, dtype), samples
        if not samples:
            self._adapt()

    def _adapt(self) -> None:
        """A huge box takes no longer than the image: its samples far outside are left out."""
        corner, step, count, most = Arg(0), Arg(1), Arg(2), most_samples(self._extent)
        self.count = self._value(call("ceil", Arg(0)), self._step)
        skipped = call("floor", (-1 - corner) / step * count) - 2
        first = call("max", call("min", skipped, count - most), 0)
        first = call("select", call("less", most, count), first, 0)
        taken = call("select", call("less", count, most), call("max", count, 0), most)
        operands = self._corner, self._step, self.count
        self._first = self._value(first, *operands)
        self.taken = self._code.let(self._value(taken, *operands).astype(self._code.index_type))

    def neighbours(self, number: Expr) -> tuple[list[tuple[Expr, Expr]], Expr]:
        """The pixel on each side of a sample with its weight, and whether the sample is outside."""
        code, x, last = self._code, Arg(0), self._extent - 1
        place = self._value(
            Arg(0) + (Arg(1) + Arg(2) + 0.5) * Arg(3) / Arg(4),
            *(self._corner, self._first, self._real(number), self._step, self.count),
        )
        is_outside = call("bit_or", call("less", x, -1), call("less", self._extent, x))
        within = self._value(call("min", call("max", x, 0), last), place)
        whole = self._value(call("select", call("isnan", x), 0, call("floor", x)), within)
        fraction = self._value(Arg(0) - Arg(1), within, whole)
        below = code.let(tirx.min(whole.astype(code.index_type), code.index(last)))
        above = code.let(tirx.min(below + 1, code.index(last)))
        taps = [(below, self._value(1 - x, fraction)), (above, fraction)]
        return taps, self._value(is_outside, place)

    def _value(self, formula: Formula, *operands: Expr) -> Expr:
        return lower_formula(self._code, formula, operands)

    def _real(self, number: Expr) -> Expr:
        return self._code.index(number).astype(dtype_of(self._step).value)


class RoiBin:
    """Each channel's total starts as `initial`, is `joined` with each sample, and is `finished`."""

    def __init__(
        self, code: Code, op: RoiAlign, inputs: Sequence[View], index: Sequence[Expr]
    ) -> None:
        (data, boxes, images), (box, _, *bin) = inputs, index
        x, y, *sides = (code.let(boxes[box, part]) for part in range(4))
        axes = zip(op.bins, data.type.shape[2:], (y, x), sides[::-1], bin, strict=True)
        self._rows, self._columns = (BinSide(code, op.samples, *axis) for axis in axes)
        self._code, self._is_max, self._zero = code, op.kind == "max", constant(0, data.type.dtype)
        self.image = code.let(images[(box,)].astype(code.index_type))

        counts = self._rows.count, self._columns.count
        is_empty = call("less_equal", call("min", Arg(0), Arg(1)), 0)
        lowest = call("select", is_empty, 0, call("min", Arg(0), -math.inf))
        self.initial = lower_formula(code, lowest, counts) if self._is_max else self._zero
        self._divisor = lower_formula(code, call("select", is_empty, 1, Arg(0) * Arg(1)), counts)

    def samples(self) -> Iterator[BilinearSample]:
        code = self._code
        with code.loop(self._rows.taken) as down:
            rows, is_row_outside = self._rows.neighbours(down)
            with code.loop(self._columns.taken) as across:
                columns, is_column_outside = self._columns.neighbours(across)
                taps = [(y, x, code.let(a * b)) for y, a in rows for x, b in columns]
                yield BilinearSample(taps, tirx.any(is_row_outside, is_column_outside))

    def joined(self, total: Expr, sample: BilinearSample, pixels: Sequence[Expr]) -> Expr:
        join = maximum if self._is_max else operator.add
        terms = (pixel * weight for pixel, (_, _, weight) in zip(pixels, sample.taps, strict=True))
        value = reduce(lambda a, b: self._code.let(join(a, b)), terms)
        return join(total, tirx.Select(sample.is_outside, self._zero, value))

    def finished(self, total: Expr) -> Expr:
        return total if self._is_max else total / self._divisor
