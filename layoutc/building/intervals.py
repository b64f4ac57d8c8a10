"""Interval analysis: from what to what a value that depends on data can range.

It ignores NaN and overflow. That is safe, since a run checks each size against its bound.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layoutc.ir import Call, DType, Formula, Node, Value
from layoutc.ir.scalars import SCALARS
from layoutc.ir.sizes import highest, lowest
from layoutc.ir.types import unrepeated
from layoutc.ops import (
    Accumulate,
    CheckIndex,
    Concat,
    Dimshuffle,
    Elementwise,
    Gather,
    Iota,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Sizes,
    Slice,
    Softmax,
    TopK,
)

Interval = tuple[float, float]

_ANY = -math.inf, math.inf

# The functions whose extremes lie where each operand is at an end of its own interval.
_MONOTONE = {
    "add", "sub", "mul", "neg", "min", "max", "floor", "ceil", "rint", "exp", "expm1", "erf",
    "tanh", "sinh", "atan", "asinh",
}  # fmt: skip
_LEAST_OPERANDS = {"sqrt": 0, "log": 0, "log1p": -1}


def interval_of(value: Value, given: Mapping[Value, Interval]) -> Interval:
    """Of all its elements, where some values' intervals are given."""
    known, pending = dict(given), [value]
    while pending:
        if (last := pending.pop()) in known:
            continue
        if missing := [input for input in last.node.inputs if input not in known]:
            pending += [last, *missing]
        else:
            operands = [known[input] for input in last.node.inputs]
            known[last] = rounded(_of_result(last.node, last.index, operands), last.type.dtype)
    return known[value]


def formula_interval(
    formula: Formula, dtypes: Sequence[DType], arguments: Sequence[Interval]
) -> Interval:
    def literal(number: Any, dtype: DType) -> Interval:
        return rounded((lowest(number), highest(number)), dtype)

    def apply(term: Call, dtype: DType, operands: list[Interval]) -> Interval:
        result = SCALARS[term.function].result or dtype
        return rounded(_of_call(term.function, operands), result)

    return formula.fold(dtypes, arguments, literal, apply)


def rounded(interval: Interval, dtype: DType) -> Interval:
    """To a dtype. Rounding keeps the order of numbers, so it is enough to round the ends."""
    if dtype is DType.bool_:
        return 0, 1
    with np.errstate(all="ignore"):
        ends = np.array(_ANY if any(map(math.isnan, interval)) else interval, np.float64)
        if dtype.is_float:
            ends = ends.astype(dtype.numpy)
        elif dtype.numpy.itemsize < 4:  # the limits of wider integers are no use as bounds
            ends = np.trunc(ends).clip(*dtype.limits)
        else:
            ends = np.trunc(ends).clip(0 if dtype.numpy.kind == "u" else -math.inf)
    return float(ends[0]), float(ends[1])


def _of_result(node: Node, index: int, operands: Sequence[Interval]) -> Interval:
    if (array := node.outputs[index].constant) is not None:
        return (unrepeated(array).min(), unrepeated(array).max()) if array.size else (0, 0)
    match node.op:
        case Sizes(values):
            return min(map(lowest, values), default=0), max(map(highest, values), default=0)
        case Iota(count) | CheckIndex(count):
            return 0, highest(count) - 1
        case Elementwise(formula):
            return formula_interval(formula, [x.dtype for x in node.input_types], operands)
        case Concat():
            return _hull(*operands)
        case Pad(value=fill):
            return _hull(operands[0], (fill, fill))
        case TopK(axis) if index == 1:
            return 0, highest(node.inputs[0].shape[axis]) - 1
        case Reduce(axes, "sum"):
            return _of_sum(operands[0], [node.inputs[0].shape[axis] for axis in axes])
        case Accumulate(axis, "sum"):
            return _hull(operands[0], _of_sum(operands[0], [node.inputs[0].shape[axis]]))
        case Softmax():
            return 0, 1
        case Reduce(kind="min" | "max" | "mean") | Pool(kind="max"):
            return operands[0]
        case Dimshuffle() | Gather() | Reshape() | Slice() | TopK():
            return operands[0]
    return _ANY


def _of_sum(term: Interval, extents: Sequence[int]) -> Interval:
    count = math.prod(extents)
    return _of_call("mul", [term, (lowest(count), highest(count))])


def _of_call(function: str, operands: Sequence[Interval]) -> Interval:
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    match function:
        case "select":
            return _hull(*operands[1:])
        case "abs":
            return max(low, -high, 0), max(-low, high)
        case "sin" | "cos":
            return -1, 1
        case "fmod":
            reach = max(-other_low, other_high)
            return max(min(low, 0), -reach), min(max(high, 0), reach)
        case "div" if other_low >= 0 or other_high < 0:
            return _at_corners(np.divide, [(low, high), (other_low + 0.0, other_high)])
        case "pow" if low >= 0:
            return _at_corners(np.power, operands)
    if function in _LEAST_OPERANDS:
        operands = [(max(low, _LEAST_OPERANDS[function]), high)]
    if function in _MONOTONE or function in _LEAST_OPERANDS:
        return _at_corners(SCALARS[function].reference, operands)
    return operands[0] if function == str(SCALARS[function].result) else _ANY


def _at_corners(function: Any, operands: Sequence[Interval]) -> Interval:
    """A NaN here is 0 times infinity or the like, which the other corners enclose."""
    corners = np.array(list(itertools.product(*operands)), np.float64)
    with np.errstate(all="ignore"):
        results = function(*corners.T)
    results = results[~np.isnan(results)]
    return (results.min(), results.max()) if results.size else _ANY


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)
