"""Gradients of pooling and of local response normalisation."""

import math
import operator

import numpy as np

from layoutc.gradients.rule import Flow, differentiates
from layoutc.ir import Value, call
from layoutc.ops import LRN, Pool, PoolWithPlaces, Unpool
from layoutc.ops.axes import Pads, replace_at


@differentiates(PoolWithPlaces)
def maximum(op: PoolWithPlaces, flow: Flow) -> Value:
    return flow.net.add(_unpool(op, flow), flow.gradient, flow.node.outputs[1])


@differentiates(Pool)
def mean(op: Pool, flow: Flow) -> Value:
    net, shape, counts = flow.net, flow.node.output.shape, np.ones(())
    for axis, (window, (before, after)) in enumerate(zip(op.windows, op.counted, strict=True)):
        starts = np.arange(shape[axis])[:, None] * window.stride - window.pads[0]
        places = starts + np.arange(window.size) * window.dilation
        counted = ((places >= -before) & (places < flow.data.shape[axis] + after)).sum(1)
        counted = counted[:1] if len(set(counted)) == 1 else counted
        counts = counts * counted.reshape(replace_at((1,) * len(shape), axis, -1))
    shares = net.constant(1 / np.maximum(counts, 1), flow.data.type.dtype)
    return net.add(_unpool(op, flow), net.map(operator.mul, flow.gradient, shares))


@differentiates(LRN)
def lrn(op: LRN, flow: Flow) -> Value:
    net, data, ones = flow.net, flow.data, (1,) * len(op.sizes)
    scale, pads = op.scale * math.prod(op.sizes), tuple(window.pads for window in op.windows)

    def means(value: Value, pads: Pads) -> Value:
        return net.add(Pool("mean", op.sizes, ones, ones, pads, pads), value)

    base = net.map(lambda m: m * scale + op.bias, means(net.map(lambda x: x * x, data), pads))
    own = net.map(lambda g, b: g / call("pow", b, op.power), flow.gradient, base)
    shared = net.map(lambda o, x, b: o * x / b, own, data, base)
    others = means(shared, tuple((after, before) for before, after in pads))
    return net.map(lambda o, x, s: o - x * s * (2 * scale * op.power), own, data, others)


def _unpool(op: Pool, flow: Flow) -> Unpool:
    return Unpool(op.sizes, op.strides, op.dilations, op.pads, flow.data.shape)
