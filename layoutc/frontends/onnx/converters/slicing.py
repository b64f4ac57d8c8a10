"""Converters for ops that cut a tensor down, or pad it out."""

import itertools
from functools import partial

import numpy as np

from layoutc.building.network import Network
from layoutc.frontends.onnx.activations import clamp
from layoutc.frontends.onnx.layer import OnnxLayer, axis_of, converts
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.sizes import highest, is_zero, maximum, minimum
from layoutc.ops import Pad


@converts("Split")
def split(layer: OnnxLayer) -> list[Value]:
    net, data, axis, count = layer.net, layer.input(), layer.axis(0), len(layer.proto.output)
    extent = data.shape[axis]
    even = [minimum(-(-extent // count) * (at + 1), extent) for at in range(count)]
    stops = list(itertools.accumulate(layer.sizes("split", 1, (), low=0, high=extent))) or even
    problem = f"the sizes of its parts do not add up to {extent}"
    require(len(stops) == count, problem)
    net.expect(stops[-1], "==", extent, problem)
    spans = list(itertools.pairwise([0, *stops]))
    for start, stop in spans:
        net.expect(start, "<=", stop, problem)
    return [net.narrow(data, axis, start, stop - start) for start, stop in spans]


@converts("Slice")
def slice_(layer: OnnxLayer) -> Value:
    net, data = layer.net, layer.input()
    starts, ends = _places(layer, "starts", 1), _places(layer, "ends", 2)
    axes = layer.setting("axes", 3, ()) or range(len(starts))
    steps = layer.setting("steps", 4, ()) or [1] * len(starts)
    require(all(steps), "a step cannot be 0")
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_of(given, data.type.rank)
        size = data.shape[axis]
        last = size if step > 0 else size - 1
        # Unlike Python, ONNX starts at the first element when `start` lies before it.
        first = net.map(partial(_place, size, 0, last), start)
        stop = net.map(partial(_place, size, 0 if step > 0 else -1, last), end)
        stride = min(abs(step), highest(size) + 1)
        count = net.map(partial(_count, stride), *((first, stop) if step > 0 else (stop, first)))
        (offset,), (length,) = layer.read(first, "start", -1), layer.read(count, "length", 0, size)
        data = net.narrow(data, axis, offset, length, step)
    return data


def _places(layer: OnnxLayer, name: str, position: int) -> list[Value]:
    net = layer.net
    given = layer.optional(position) or net.constant(layer.attribute(name), DType.i64)
    places = net.reshape(net.cast(given, DType.i64), (given.type.size,))
    return [net.take(places, 0, at) for at in range(given.type.size)]


def _place(size: int, low: int, high: int, index: Formula) -> Formula:
    """A negative index counts from the end."""
    return clamp(index + call("select", call("less", index, 0), size, 0), low, high)


def _count(stride: int, low: Formula, high: Formula) -> Formula:
    return (call("max", high - low, 0) + (stride - 1)) / stride


@converts("Pad")
def pad(layer: OnnxLayer) -> Value:
    net, data = layer.net, layer.input()
    rank, mode = data.type.rank, layer.choice("mode", "constant", "reflect", "edge", "wrap")
    axes = layer.setting("axes", 3, range(rank))
    amounts = layer.sizes("pads", 1, low=-max(map(highest, data.shape), default=0))
    require(len(amounts) == 2 * len(axes), f"{len(amounts)} pads do not fit {len(axes)} axes")
    pads = [(0, 0)] * rank
    for given, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        axis = axis_of(given, rank)
        data, pads[axis] = _cut(net, data, axis, before, after)
    if mode != "constant":
        sources = {
            axis: _sources(net, data.shape[axis], *pair, mode)
            for axis, pair in enumerate(pads)
            if pair != (0, 0)
        }
        return net.take_along_axes(data, sources, in_range=True)
    if (fill := layer.optional(2)) and fill.type.size and fill.constant is None:
        inside = net.add(Pad(tuple(pads)), net.full(data.shape, True, DType.bool_))
        return net.map(partial(call, "select"), inside, net.add(Pad(tuple(pads)), data), fill)
    value = np.asarray(layer.scalar("value", 2, 0), data.type.dtype.numpy).item()
    return net.add(Pad(tuple(pads), value), data)


def _cut(
    net: Network, data: Value, axis: int, before: int, after: int
) -> tuple[Value, tuple[int, int]]:
    """The data without what negative pads take off, and the pads that are left to add."""
    size, start = data.shape[axis], maximum(-before, 0)
    total, kept = size + before + after, maximum(size - start - maximum(-after, 0), 0)
    net.expect(0, "<=", total, f"its pads cut more than all of axis {axis}")
    ahead = total if kept == 0 else minimum(maximum(before, 0), total)
    return net.narrow(data, axis, start, kept), (ahead, total - kept - ahead)


def _sources(net: Network, size: int, before: int, after: int, mode: str) -> Value:
    """Where each element of a padded axis is read."""
    total = before + size + after
    net.expect(1 - is_zero(total), "<=", size, f"an empty axis cannot be padded in mode {mode!r}")
    period = maximum(size if mode == "wrap" else 2 * (size - 1), 1)

    def source(position: Formula) -> Formula:
        if mode == "edge":
            return clamp(position - before, 0, size - 1)
        if mode == "wrap":
            return call("fmod", call("fmod", position - before, period) + period, period)
        phase = call("fmod", call("abs", position - before), period)
        return call("min", phase, period - phase)

    return net.map(source, net.arange(total))
