"""Converters for ops that keep as many elements as the data says."""

import math
from collections.abc import Sequence

from layoutc.building.choosing import distinct_rows, flagged, taken, unravelled
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Value, require
from layoutc.ir.sizes import minimum
from layoutc.ops import Concat


@converts("NonZero")
def nonzero(layer: OnnxLayer) -> Value:
    """As in onnxruntime, a scalar counts as a vector."""
    net, data = layer.net, layer.input()
    positions = flagged(net, net.cast(data, DType.bool_), "nonzero")
    rows = [net.with_rank(x, 2) for x in unravelled(net, positions, data.shape or (1,))]
    return net.add(Concat(0), *rows) if len(rows) > 1 else rows[0]


@converts("Compress")
def compress(layer: OnnxLayer) -> Value:
    net, flags = layer.net, layer.input(1)
    require(flags.type.rank == 1, f"its condition must be a vector, not {flags.type}")
    data, axis = _along_axis(layer)
    flags = net.narrow(flags, 0, 0, minimum(flags.shape[0], data.shape[axis]))
    return taken(net, data, axis, flagged(net, flags, "compressed"))


@converts("Unique")
def unique(layer: OnnxLayer) -> Sequence[Value]:
    net, (data, axis) = layer.net, _along_axis(layer)
    slices = net.transpose(data, [axis, *(x for x in range(data.type.rank) if x != axis)])
    rows = net.reshape(slices, (slices.shape[0], math.prod(slices.shape[1:])))
    found = distinct_rows(net, rows, is_sorted=bool(layer.attribute("sorted", 1)))
    return [taken(net, data, axis, found.firsts), *found]


def _along_axis(layer: OnnxLayer) -> tuple[Value, int]:
    """The first input and its axis. With none given, the input is flattened."""
    data = layer.input()
    if "axis" in layer.attributes:
        return data, layer.axis()
    return layer.net.reshape(data, (data.type.size,)), 0
