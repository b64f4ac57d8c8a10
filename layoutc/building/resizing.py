"""Resizing along one axis, from a table of taps."""

from layoutc.building.network import Network
from layoutc.ir import Value, call
from layoutc.ops import Resample


def resize_axis(net: Network, data: Value, axis: int, indices: Value, weights: Value) -> Value:
    """Both tables are [new size, taps]. Indices outside the axis read its nearest end."""
    indices = net.map(lambda x: call("min", call("max", x, 0), data.shape[axis] - 1), indices)
    if indices.constant is not None and weights.constant is not None:
        is_read = weights.constant != 0
        if (is_read.sum(1) == 1).all() and (weights.constant.sum(1) == 1).all():
            return net.take(data, axis, indices.constant[is_read])
    return net.add(Resample(axis), data, indices, net.cast(weights, data.type.dtype))
