"""The arithmetic of pooling and LRN: what each tap adds, and what becomes of the total."""

import math
from collections.abc import Sequence

from tvm import tirx

from layoutc.codegen.common.combiners import MAX, SUM, Combiner
from layoutc.codegen.tir.builder import Expr, Index, index
from layoutc.codegen.tir.formulas import constant, dtype_of
from layoutc.ir import Arg, Formula, Shape, call
from layoutc.ops import LRN, Pool


def pool_combiner(op: Pool | LRN) -> Combiner:
    """Its identity also stands for the padding."""
    return MAX if isinstance(op, Pool) and op.kind == "max" else SUM


def pool_term(op: Pool | LRN, value: Expr) -> Expr:
    return value * value if isinstance(op, LRN) else value


def lrn_formula(op: LRN) -> Formula:
    """Of an element and its window's sum of squares."""
    return Arg(0) / call("pow", Arg(1) * op.scale + op.bias, op.power)


def pooled(op: Pool, shape: Shape, position: Index, total: Expr, boundary: Sequence[int]) -> Expr:
    """The result of a window. Along the `boundary` axes it may hold fewer taps than its size."""
    if op.kind == "max":
        return total
    dtype = dtype_of(total)
    whole = math.prod(size for axis, size in enumerate(op.sizes) if axis not in boundary)
    count = constant(whole, dtype)
    for axis in boundary:
        window, (before, after) = op.windows[axis], op.counted[axis]
        start = position[axis] * window.stride - window.pads[0]
        first = tirx.max(tirx.ceildiv(-before - start, window.dilation), 0)
        stop = tirx.min(tirx.ceildiv(shape[axis] + after - start, window.dilation), window.size)
        count *= tirx.max(stop - first, 0).astype(dtype.value)
    return total * (constant(1, dtype) / count)


def argmax_term(op: Pool, tap: Index, value: Expr, maximum: Expr) -> Expr:
    """The tap's number if it holds the maximum, and else one past the last. The least wins."""
    number = sum(k * math.prod(op.sizes[axis + 1 :]) for axis, k in enumerate(tap))
    own, beyond = (index(x).astype("int32") for x in (number, math.prod(op.sizes)))
    return tirx.Select(tirx.any(value == maximum, tirx.isnan(value)), own, beyond)
