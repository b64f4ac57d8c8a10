"""Resizing along one axis, from a table of taps."""

import numpy as np

from layoutc.building.network import Network
from layoutc.ir import Array, DType, Value
from layoutc.ops import Resample


def resize_axis(net: Network, data: Value, axis: int, indices: Array, weights: Array) -> Value:
    """Both tables are [new size, taps]. Indices outside the axis read its nearest end."""
    indices = np.clip(indices, 0, data.shape[axis] - 1)
    if ((weights != 0).sum(1) == 1).all() and (weights.sum(1) == 1).all():
        return net.take(data, axis, indices[weights != 0])
    tables = net.constant(indices, DType.i64), net.constant(weights, data.type.dtype)
    return net.add(Resample(axis), data, *tables)
