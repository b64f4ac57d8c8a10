"""A softmax over scores that come a few at a time.

Each row keeps the largest score so far, and the sum of the powers relative to it. When the largest
rises, all that was summed is corrected by one factor.

The maxima pass over NaN, which reaches the result through the sum. A row of nothing but -inf sums
to 0, and so ends as NaN too, as it does in a plain softmax.
"""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, Call, DType, Formula, Literal, Size, TensorType, call

_ORDINARY = 2.0**-60, 2.0**60  # factors that leave float32's range alone


class OnlineSoftmax:
    """The state of a thread's `rows`. Scores have yet to be multiplied by a positive `scale`."""

    def __init__(self, code: Block, rows: int, scale: float, zeroes_nan: bool) -> None:
        self._code, self._zeroes_nan = code, zeroes_nan
        self._exponent = _float(scale * math.log2(math.e))
        type = TensorType.plain(DType.f32, (rows,))
        self.maxima, self.sums, self._origins = (View.local(code, type) for _ in range(3))
        with code.loop(rows, kind=UNROLLED) as row:
            self.maxima.store(code, [row], _float(-math.inf))
            self.sums.store(code, [row], _float(0))

    def raise_maximum(self, row: Expr, largest: Expr) -> Expr:
        """Gives the factor that corrects what has been weighted so far."""
        code = self._code
        new = code.let(larger(self.maxima[row,], largest))
        # While every score is -inf, their weights must be 0, and not the NaN of -inf less -inf.
        self._origins.store(code, [row], tirx.Select(new > _float(-math.inf), new, _float(0)))
        correction = self._cleared(self._power(row, self.maxima[row,]))
        self.maxima.store(code, [row], new)
        self.sums.store(code, [row], self.sums[row,] * correction)
        return correction

    def weight(self, row: Expr, score: Expr, count: Expr = None) -> Expr:
        """Of a score up to the maximum. It joins the sum, `count` times if that is given."""
        power = self._power(row, score)
        term = power if count is None else power * count
        self.sums.store(self._code, [row], self.sums[row,] + term)
        return self._cleared(power)

    def normaliser(self, row: Expr, keys: int) -> Expr:
        """The factor that makes the weights of so many keys sum to 1."""
        total = self.sums[row,]
        inverse = tirx.call_pure_extern("float32", "lc_reciprocal", total)
        is_weighted = total > _float(0) if self._zeroes_nan else self._code.index(keys) > 0
        return self._code.let(tirx.Select(is_weighted, inverse, _float(0)))

    def _power(self, row: Expr, score: Expr) -> Expr:
        """One FMA would do, but leave a rounding error that overflows when scores are huge."""
        exponent = self._code.opaque(score - self._origins[row,]) * self._exponent
        return self._code.let(tirx.call_pure_extern("float32", "lc_exp2", exponent))

    def _cleared(self, power: Expr) -> Expr:
        return self._code.let(larger(power, _float(0))) if self._zeroes_nan else power


def larger(a: Expr, b: Expr) -> Expr:
    """The other, if one is NaN."""
    return tirx.call_pure_extern("float32", "fmaxf", a, b)


def across_lanes(
    code: Block, value: Expr, masks: Sequence[int], combine: Callable[[Expr, Expr], Expr]
) -> Expr:
    """The total of the lanes that differ by these XOR masks. Each of them gets the same bits."""
    for mask in masks:
        value = code.let(combine(value, code.from_lane_xor(value, mask)))
    return value


def scale_of(epilogue: Formula) -> float | None:
    """The positive factor of an epilogue that only scales, which the softmax applies for free."""
    match epilogue:
        case Arg(0):
            return 1.0
        case Call("mul", (inner, Literal(factor)) | (Literal(factor), inner)):
            pass
        case Call("div", (inner, Literal(divisor))) if _is_ordinary(divisor):
            factor = 1 / divisor
        case _:
            return None
    scale = scale_of(inner) if _is_ordinary(factor) else None
    return scale * factor if scale and _is_ordinary(scale * factor) else None


def without_divisions(formula: Formula) -> Formula:
    """With a product in place of a division of the scores by a number, which costs ten."""
    match formula:
        case Call("div", (Arg(0), Literal(divisor))) if _is_ordinary(divisor):
            return Arg(0) * (1 / divisor)
        case Call(function, operands):
            return call(function, *map(without_divisions, operands))
    return formula


def _is_ordinary(factor: float) -> bool:
    return not isinstance(factor, Size) and _ORDINARY[0] <= factor <= _ORDINARY[1]


def _float(value: float) -> Expr:
    return constant(value, DType.f32)
