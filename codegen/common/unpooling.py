"""What an element gets from the windows that it lies in."""

import math
from collections.abc import Sequence

from tvm import tirx

from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ops import Unpool, Window


def overlaps(windows: Sequence[Window]) -> list[int]:
    """Along each axis, the most windows that reach over one element."""
    return [ceil_div(window.reach, window.stride) for window in windows]


def share(
    op: Unpool, inputs: Sequence[View], index: Sequence[Expr], number: Sequence[Expr]
) -> Expr:
    """From one of the `overlaps` windows that may reach over the index."""
    (pooled, *places), position, conditions = inputs, list(index), []
    tap: Expr = tirx.const(0, "int32")
    for axis, window in enumerate(op.windows):
        if window != Window():
            shifted = index[axis] + window.pads[0]
            back = overlaps([window])[0] - 1 - number[axis]
            position[axis] = own = shifted // window.stride - back
            offset = shifted % window.stride + back * window.stride
            conditions += [own >= 0, own < pooled.type.shape[axis], offset < window.reach]
            conditions += [offset % window.dilation == 0] * (window.dilation > 1)
            tap += offset // window.dilation * math.prod(op.sizes[axis + 1 :])
    value, zero = pooled[position], constant(0, pooled.type.dtype)
    for view in places:
        value = tirx.Select(view[position].astype("int32") == tap.astype("int32"), value, zero)
    if any(condition is False for condition in conditions):
        return zero
    doubtful = [condition for condition in conditions if condition is not True]
    return tirx.if_then_else(tirx.all(*doubtful), value, zero) if doubtful else value
