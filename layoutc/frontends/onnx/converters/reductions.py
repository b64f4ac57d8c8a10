"""Converters for reductions, searches and running totals."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from layoutc.building.network import Network
from layoutc.building.searching import arg_extreme
from layoutc.frontends.onnx.layer import OnnxLayer, axes_of, axis_of, converts
from layoutc.ir import Axes, DType, Formula, Value, call
from layoutc.ops import Accumulate, Reduce, TopK
from layoutc.ops.reduce import ReduceKind

Reduction = Callable[[Network, Value, Axes], Value]


def _plain(kind: ReduceKind, net: Network, data: Value, axes: Axes) -> Value:
    if data.type.dtype is not DType.bool_:
        return net.add(Reduce(axes, kind), data)
    return net.cast(net.add(Reduce(axes, kind), net.cast(data, DType.u8)), DType.bool_)


def _mean(net: Network, data: Value, axes: Axes) -> Value:
    if data.type.dtype.is_float:
        return net.add(Reduce(axes, "mean"), data)
    total = net.add(Reduce(axes, "sum"), net.cast(data, DType.i64))
    count = math.prod(data.shape[axis] for axis in axes)
    return net.cast(net.map(lambda x: x / count, total), data.type.dtype)


def _sum_of(term: Callable[[Formula], Formula], net: Network, data: Value, axes: Axes) -> Value:
    return net.add(Reduce(axes, "sum"), net.map(term, data))


def _finished_by(
    function: str, reduction: Reduction, net: Network, data: Value, axes: Axes
) -> Value:
    dtype = data.type.dtype
    total = reduction(net, data if dtype.is_float else net.cast(data, DType.f64), axes)
    return net.cast(net.map(partial(call, function), total), dtype)


def _log_sum_exp(net: Network, data: Value, axes: Axes) -> Value:
    """The largest element is taken out first, if it is finite, so that nothing overflows."""
    real = data if data.type.dtype.is_float else net.cast(data, DType.f64)
    shift = net.map(
        lambda x: call("select", call("less", call("abs", x), math.inf), x, 0),
        net.add(Reduce(axes, "max"), real),
    )
    total = net.add(Reduce(axes, "sum"), net.map(lambda x, m: call("exp", x - m), real, shift))
    return net.cast(net.map(lambda s, m: call("log", s) + m, total, shift), data.type.dtype)


_SQUARES = partial(_sum_of, lambda x: x * x)

REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": partial(_sum_of, partial(call, "abs")),
    "ReduceL2": partial(_finished_by, "sqrt", _SQUARES),
    "ReduceLogSum": partial(_finished_by, "log", partial(_plain, "sum")),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": partial(_plain, "max"),
    "ReduceMean": _mean,
    "ReduceMin": partial(_plain, "min"),
    "ReduceProd": partial(_plain, "product"),
    "ReduceSum": partial(_plain, "sum"),
    "ReduceSumSquare": _SQUARES,
}


def _as_asked(layer: OnnxLayer, result: Value, axes: Axes) -> Value:
    if layer.attribute("keepdims", 1):
        return result
    return layer.net.reshape(result, [n for axis, n in enumerate(result.shape) if axis not in axes])


@converts(*REDUCTIONS)
def reduction(layer: OnnxLayer) -> Value:
    data = layer.input()
    axes = axes_of(np.ravel(layer.setting("axes", 1, ())).tolist(), data.type.rank)
    if not axes and not layer.attribute("noop_with_empty_axes", 0):
        axes = tuple(range(data.type.rank))
    return _as_asked(layer, REDUCTIONS[layer.proto.op_type](layer.net, data, axes), axes)


@converts("ArgMax", "ArgMin")
def arg_max(layer: OnnxLayer) -> Value:
    axis, last = layer.axis(0), bool(layer.attribute("select_last_index", 0))
    is_max = layer.proto.op_type == "ArgMax"
    result = arg_extreme(layer.net, layer.input(), axis, "max" if is_max else "min", last)
    return _as_asked(layer, result, (axis,))


@converts("TopK")
def top_k(layer: OnnxLayer) -> Sequence[Value]:
    data, axis = layer.input(), layer.axis(-1)
    (count,) = layer.sizes("k", 1, low=0, high=data.shape[axis])
    return layer.net.emit(TopK(axis, count, bool(layer.attribute("largest", 1))), data)


@converts("CumSum", "CumProd")
def running_total(layer: OnnxLayer) -> Value:
    net, data, is_sum = layer.net, layer.input(), layer.proto.op_type == "CumSum"
    axis = axis_of(layer.scalar("axis", 1), data.type.rank)
    is_backward = layer.attribute("reverse", 0)
    data = net.flip(data, axis) if is_backward else data
    if layer.attribute("exclusive", 0):
        shifted = net.pad(data, axis, 1, 0, value=0 if is_sum else 1)
        data = net.narrow(shifted, axis, 0, data.shape[axis])
    totals = net.add(Accumulate(axis, "sum" if is_sum else "product"), data)
    return net.flip(totals, axis) if is_backward else totals
