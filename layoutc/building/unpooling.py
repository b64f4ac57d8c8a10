"""Where the maxima of a pooling lie, and putting values back there."""

import math
from collections.abc import Sequence

from layoutc.building.network import Network
from layoutc.building.scattering import scatter
from layoutc.ir import DType, Formula, Value, call
from layoutc.ops import PoolWithPlaces, Window


def max_pool_indices(
    net: Network, data: Value, windows: Sequence[Window], column_major: bool = False
) -> Value:
    """For each window, the flat i64 index of its first maximum within its channel's plane."""
    _, taps = net.emit(PoolWithPlaces.spatial("max", windows), data)
    extents = data.shape[2:]

    def index(tap: Formula, *positions: Formula) -> Formula:
        terms = []
        for axis, (window, position) in enumerate(zip(windows, positions, strict=True)):
            later = math.prod(other.size for other in windows[axis + 1 :])
            own = call("fmod", call("i64", tap) / later, window.size)
            step = math.prod(extents[:axis] if column_major else extents[axis + 1 :])
            terms.append(_coordinate(window, position, own) * step)
        return sum(terms[1:], terms[0])

    return net.map(index, taps, *(net.positions(taps, axis) for axis in range(2, data.type.rank)))


def _coordinate(window: Window, position: Formula, tap: Formula) -> Formula:
    """Padding ties with a window of -inf. Then the first tap on the tensor stands for it."""
    at = position * window.stride + tap * window.dilation - window.pads[0]
    if window.pads[0] == 0:
        return at
    first = call("fmod", at + window.pads[0] * window.dilation, window.dilation)
    return call("max", at, first)


def max_unpool(
    net: Network, values: Value, indices: Value, shape: Sequence[int], axis: int
) -> Value:
    """Zeros of a shape, with the values at indices that are flat over the axes from `axis` on."""
    for extent in shape:
        net.expect(0, "<=", extent, f"{values.type} cannot be unpooled to {tuple(shape)}")
    size = math.prod(shape[axis:])
    flat = (*shape[:axis], math.prod(values.shape[axis:]))
    # A negative index must fail the run, and not count from the end.
    indices = net.map(
        lambda x: call("select", call("less", x, 0), size, x), net.cast(indices, DType.i64)
    )
    zeros = net.full((*shape[:axis], size), 0, values.type.dtype)
    placed = scatter(net, zeros, net.reshape(values, flat), {axis: net.reshape(indices, flat)})
    return net.reshape(placed, shape)
