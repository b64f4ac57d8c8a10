"""Converters for normalisations, softmax among them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from layoutc.building.searching import arg_extreme
from layoutc.frontends.onnx.converters.reductions import REDUCTIONS
from layoutc.frontends.onnx.layer import OnnxLayer, axes_of, converts, dtype_of
from layoutc.ir import Axes, Formula, Value, call, require
from layoutc.ops import LRN, Moments, Reduce, Softmax


def _from_axis(layer: OnnxLayer, default: int) -> Axes:
    return tuple(range(layer.axis(default), layer.input().type.rank))


def _inverse_root(layer: OnnxLayer, variance: Value) -> Value:
    epsilon = layer.attribute("epsilon", 1e-5)
    return layer.net.map(lambda v: 1.0 / call("sqrt", v + epsilon), variance)


@converts("BatchNormalization")
def batchnorm(layer: OnnxLayer) -> Sequence[Value]:
    net = layer.net
    data, scale, bias, *running = layer.all_inputs()
    require(layer.attribute("spatial", 1), "statistics per element (spatial=0) are not supported")
    is_training = layer.attribute("training_mode", 0) or any(layer.proto.output[1:])
    mean, variance = net.batch_statistics(data) if is_training else running
    result = net.batchnorm(data, scale, bias, mean, variance, layer.attribute("epsilon", 1e-5))
    if not is_training:
        return [result]
    momentum = layer.attribute("momentum", 0.9)
    updated = (
        net.map(
            lambda o, n: o * momentum + n * (1 - momentum),
            old,
            net.cast(net.reshape(new, old.shape), old.type.dtype),
        )
        for old, new in zip(running, (mean, variance), strict=True)
    )
    return [result, *updated]


@converts("LayerNormalization")
def layer_norm(layer: OnnxLayer) -> Sequence[Value]:
    net, data = layer.net, layer.input()
    mean, variance = net.emit(Moments(_from_axis(layer, -1)), data)
    factor = _inverse_root(layer, variance)
    result = net.map(lambda x, m, f, s: (x - m) * f * s, data, mean, factor, layer.input(1))
    if bias := layer.optional(2):
        result = net.map(lambda x, b: x + b, result, bias)
    stash = dtype_of(layer.attribute("stash_type", 1))
    return [result, net.cast(mean, stash), net.cast(factor, stash)]


@converts("RMSNormalization")
def rms_norm(layer: OnnxLayer) -> Value:
    net, (data, scale) = layer.net, layer.all_inputs()
    power = net.add(Reduce(_from_axis(layer, -1), "mean"), net.map(lambda x: x * x, data))
    normalised = net.map(lambda x, f: x * f, data, _inverse_root(layer, power))
    return net.map(lambda x, s: x * s, net.cast(normalised, scale.type.dtype), scale)


@converts("InstanceNormalization", "GroupNormalization")
def group_norm(layer: OnnxLayer) -> Value:
    """Statistics are taken for each channel, which suits any layout, and then pooled by group."""
    net, (data, *vectors) = layer.net, layer.all_inputs()
    batch, channels = data.shape[:2]
    groups = layer.attribute("num_groups", channels)
    require(channels % groups == 0, f"{channels} channels do not fall into {groups} groups")
    mean, variance = net.emit(Moments(tuple(range(2, data.type.rank))), data)
    if groups < channels:
        grouped, shape = (batch, groups, channels // groups), mean.shape
        mean, between = net.emit(Moments((2,)), net.reshape(mean, grouped))
        within = net.add(Reduce((2,), "mean"), net.reshape(variance, grouped))
        pooled = mean, net.map(lambda a, b: a + b, between, within)
        mean, variance = (net.reshape(net.expand(x, grouped), shape) for x in pooled)
        if layer.opset < 21:  # one scale and bias for each group
            owners = [channel * groups // channels for channel in range(channels)]
            vectors = [net.take(vector, 0, owners) for vector in vectors]
    scale, bias = (net.per_channel(vector, data) for vector in vectors)
    factor = net.map(lambda f, s: f * s, _inverse_root(layer, variance), scale)
    return net.map(lambda x, m, f, b: (x - m) * f + b, data, mean, factor, bias)


@converts("LpNormalization")
def lp_norm(layer: OnnxLayer) -> Value:
    data, order = layer.input(), layer.attribute("p", 2)
    require(order in (1, 2), f"p is {order}, not 1 or 2")
    norm = REDUCTIONS[f"ReduceL{order}"](layer.net, data, (layer.axis(-1),))
    return layer.net.map(lambda x, n: call("select", call("equal", n, 0), 0, x / n), data, norm)


@converts("MeanVarianceNormalization")
def mean_variance_norm(layer: OnnxLayer) -> Value:
    data, epsilon = layer.input(), layer.attribute("epsilon", 1e-9)
    axes = axes_of(layer.attribute("axes", (0, 2, 3)) or range(data.type.rank), data.type.rank)
    mean, variance = layer.net.emit(Moments(axes), data)
    spread = layer.net.map(lambda v: call("sqrt", v) + epsilon, variance)
    return layer.net.map(lambda x, m, s: (x - m) / s, data, mean, spread)


@converts("LRN")
def lrn(layer: OnnxLayer) -> Value:
    data, size = layer.input(), layer.attribute("size")
    op = LRN(
        sizes=(1, size) + (1,) * (data.type.rank - 2),
        scale=layer.attribute("alpha", 1e-4) / size,
        bias=layer.attribute("bias", 1.0),
        power=layer.attribute("beta", 0.75),
    )
    return layer.net.add(op, data)


def _softmax_axes(layer: OnnxLayer) -> Axes:
    """Older opsets flatten all the axes from `axis` on into one."""
    return (layer.axis(-1),) if layer.opset >= 13 else _from_axis(layer, 1)


@converts("Softmax")
def softmax(layer: OnnxLayer) -> Value:
    return layer.net.add(Softmax(_softmax_axes(layer)), layer.input())


@converts("LogSoftmax")
def log_softmax(layer: OnnxLayer) -> Value:
    net, data, axes = layer.net, layer.input(), _softmax_axes(layer)
    largest = net.add(Reduce(axes, "max"), data)

    def total(of_largest: float, of_others: Callable[[Formula], Formula | float]) -> Value:
        terms = net.map(
            lambda x, m: call("select", call("equal", x, m), of_largest, of_others(x - m)),
            data,
            largest,
        )
        return net.add(Reduce(axes, "sum"), net.cast(terms, data.type.dtype))

    # The largest element's own term of 1 is kept apart, where it would swallow tiny ones.
    ties, others = total(1.0, lambda _: 0.0), total(0.0, partial(call, "exp"))
    log = net.map(lambda t, s: call("log1p", t - 1 + s), ties, others)
    return net.map(lambda x, m, s: x - m - s, data, largest, log)


@converts("Hardmax")
def hardmax(layer: OnnxLayer) -> Value:
    net, data, axes = layer.net, layer.input(), _softmax_axes(layer)
    before, length = data.shape[: axes[0]], math.prod(data.shape[axis] for axis in axes)
    lines = net.reshape(data, (*before, length, *data.shape[axes[-1] + 1 :]))
    best = arg_extreme(net, lines, axes[0], "max")
    is_best = net.map(lambda a, b: call("equal", a, b), net.positions(lines, axes[0]), best)
    return net.reshape(net.cast(is_best, data.type.dtype), data.shape)
