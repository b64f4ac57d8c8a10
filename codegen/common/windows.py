"""The arithmetic of sliding windows."""

import math
from collections.abc import Sequence

from tvm import tirx

from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.builder import index as as_index
from layoutc.codegen.tir.formulas import constant
from layoutc.ir import Arg, DType, Formula, Shape, call
from layoutc.ops import LRN, Pool, Window


def tap_index(
    windows: Sequence[Window], position: Sequence[Expr], tap: Sequence[Expr]
) -> list[Expr]:
    """Where a tap of the window at `position` falls in the input."""
    return [
        at * window.stride + k * window.dilation - window.pads[0]
        for window, at, k in zip(windows, position, tap, strict=True)
    ]


def place_if_equal(op: Pool, tap: Sequence[Expr], value: Expr, maximum: Expr) -> Expr:
    """The tap's number if it holds the maximum, and else one past the last tap's."""
    number = sum(k * math.prod(op.sizes[axis + 1 :]) for axis, k in enumerate(tap))
    own, beyond = (as_index(x).astype("int32") for x in (number, math.prod(op.sizes)))
    return tirx.Select(value == maximum, own, beyond)


def normalisation(op: LRN) -> Formula:
    """Of an element and its window's sum of squares."""
    return Arg(0) / call("pow", Arg(1) * op.scale + op.bias, op.power)


def inverse_count(
    op: Pool, shape: Shape, dtype: DType, index: Sequence[Expr], doubtful: list[int]
) -> Expr:
    """One over the number of taps that a mean's divisor counts at this position."""
    count = math.prod(size for axis, size in enumerate(op.sizes) if axis not in doubtful)
    total = constant(count, dtype)
    for axis in doubtful:
        window, (before, after) = op.windows[axis], op.counted[axis]
        start = index[axis] * window.stride - window.pads[0]
        first = tirx.max(tirx.ceildiv(-before - start, window.dilation), 0)
        stop = tirx.min(tirx.ceildiv(shape[axis] + after - start, window.dilation), window.size)
        total *= tirx.max(stop - first, 0).astype(dtype.value)
    return constant(1, dtype) / total
