"""How far two boxes overlap, and how far they may."""

from collections.abc import Sequence

from tvm import tirx

from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import lower_formula
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, Formula, call
from layoutc.ops import NonMaxSuppression

Box = Sequence[Expr]  # its low corner, and then its high one

COORDINATES = 4


def load_box(code: Code, boxes: View, line: Sequence[Expr], at: Expr) -> Box:
    """One of the boxes of an image and class."""
    return [code.let(boxes[(*line, at, part)]) for part in range(COORDINATES)]


def may_overlap(a: Box, b: Box) -> Expr:
    return tirx.all(a[0] < b[2], b[0] < a[2], a[1] < b[3], b[1] < a[3])


def intersection_over_union(code: Code, a: Box, b: Box) -> Expr:
    """0 or NaN if they do not overlap."""
    return lower_formula(code, _OVERLAP, [*a, *b])


def decayed(code: Code, op: NonMaxSuppression, threshold: Expr) -> Expr:
    """The threshold after one more box is kept."""
    lowered = call("select", call("less", 0.5, Arg(0)), Arg(0) * op.decay, Arg(0))
    return threshold if op.decay == 1 else lower_formula(code, lowered, [threshold])


def _overlap(a: Sequence[Formula], b: Sequence[Formula]) -> Formula:
    width, height = (
        call("max", call("min", a[2 + at], b[2 + at]) - call("max", a[at], b[at]), 0)
        for at in range(2)
    )
    first, second = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    return width * height / (first + second - width * height)


_OVERLAP = _overlap(*([Arg(first + at) for at in range(COORDINATES)] for first in (0, COORDINATES)))
