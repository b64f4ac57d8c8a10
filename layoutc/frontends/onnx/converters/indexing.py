"""Converters for ops that pick elements by index."""

import math
from functools import partial

from layoutc.building.network import Network
from layoutc.frontends.onnx.layer import OnnxLayer, axis_of, converts
from layoutc.ir import DType, Formula, Value, call, require


@converts("Gather")
def gather(layer: OnnxLayer) -> Value:
    return layer.net.take(layer.input(), layer.axis(0), layer.input(1))


@converts("GatherElements")
def gather_elements(layer: OnnxLayer) -> Value:
    (data, indices), axis = layer.all_inputs(), layer.axis(0)
    for other, size in enumerate(indices.shape):
        data = data if other == axis else layer.net.narrow(data, other, 0, size)
    return layer.net.gather(data, {axis: indices})


@converts("GatherND")
def gather_nd(layer: OnnxLayer) -> Value:
    net, (data, indices) = layer.net, layer.all_inputs()
    *places, depth = indices.shape
    shared = layer.attribute("batch_dims", 0)
    rest = data.shape[shared + depth :]
    # The places of one batch are laid along the first axis that they index.
    shape = (*places[:shared], math.prod(places[shared:])) + (1,) * (data.type.rank - shared - 1)
    columns = (net.slice(indices, len(places), range(at, at + 1)) for at in range(depth))
    picked = net.gather(data, {shared + at: net.reshape(x, shape) for at, x in enumerate(columns)})
    return net.reshape(picked, (*places, *rest))


@converts("OneHot")
def one_hot(layer: OnnxLayer) -> Value:
    net, indices, (depth,) = layer.net, layer.input(), layer.sizes("depth", 1, low=0)
    axis = axis_of(layer.attribute("axis", -1), indices.type.rank + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    classes = net.reshape(net.arange(depth), (depth, *[1] * len(after)))
    off, on = (net.take(layer.input(2), 0, at) for at in range(2))

    def is_hot(index: Formula, position: Formula) -> Formula:
        return call(
            "bit_or", call("equal", index, position), call("equal", index + depth, position)
        )

    hot = net.map(is_hot, net.reshape(net.cast(indices, DType.i64), (*before, 1, *after)), classes)
    return net.map(partial(call, "select"), hot, on, off)


@converts("Trilu")
def triangle(layer: OnnxLayer) -> Value:
    net, data, is_upper = layer.net, layer.input(), layer.attribute("upper", 1)
    require(data.type.rank >= 2, f"{data.type} holds no matrices")

    def kept(x: Formula, row: Formula, column: Formula, offset: Formula) -> Formula:
        ends = (offset, column - row) if is_upper else (column - row, offset)
        return call("select", call("less_equal", *ends), x, 0)

    rows, columns = (net.positions(data, data.type.rank - back) for back in (2, 1))
    return net.map(kept, data, rows, columns, layer.optional(1) or net.constant(0, DType.i64))


@converts("ReverseSequence")
def reverse_sequence(layer: OnnxLayer) -> Value:
    net, (data, lengths) = layer.net, layer.all_inputs()
    time, batch = layer.attribute("time_axis", 0), layer.attribute("batch_axis", 1)
    return reversed_within(net, data, net.reshape(lengths, net.positions(data, batch).shape), time)


def reversed_within(net: Network, data: Value, lengths: Value, axis: int) -> Value:
    """Reverse the first `lengths` elements along an axis, and leave the rest in place."""
    sources = net.map(
        lambda t, n: call("select", call("less", t, n), n - 1 - t, t),
        net.positions(data, axis),
        net.cast(lengths, DType.i64),
    )
    return net.gather(data, {axis: sources})
