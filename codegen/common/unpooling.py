"""The gradient of pooling, as a gather: each element sums over the windows that it lies in."""

import math
from collections.abc import Sequence

from tvm import tirx

from layoutc.codegen.tir.builder import Expr, Index, ceil_div
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ops import Unpool, Window


def overlaps(windows: Sequence[Window]) -> list[int]:
    """Along each axis, the most windows that reach over one element."""
    return [ceil_div(window.reach, window.stride) for window in windows]


def unpool_term(op: Unpool, inputs: Sequence[View], index: Index, number: Index) -> Expr:
    """What an element gets from one of the `overlaps` windows that may reach over it."""
    gradient, *argmax = inputs  # which a mean does not have
    position, conditions = list(index), []
    tap: Expr = tirx.const(0, "int32")
    for axis, (window, count) in enumerate(zip(op.windows, overlaps(op.windows), strict=True)):
        if window == Window():
            continue
        shifted = index[axis] + window.pads[0]
        back = count - 1 - number[axis]
        position[axis] = own = shifted // window.stride - back
        offset = shifted % window.stride + back * window.stride
        conditions += [own >= 0, own < gradient.type.shape[axis], offset < window.reach]
        if window.dilation > 1:
            conditions.append(offset % window.dilation == 0)
        tap += offset // window.dilation * math.prod(op.sizes[axis + 1 :])

    value, zero = gradient[position], constant(0, gradient.type.dtype)
    for view in argmax:
        value = tirx.Select(view[position].astype("int32") == tap.astype("int32"), value, zero)
    if any(condition is False for condition in conditions):
        return zero
    at_run_time = [condition for condition in conditions if condition is not True]
    return tirx.if_then_else(tirx.all(*at_run_time), value, zero) if at_run_time else value
