"""Results whose size depends on the data: the elements that are flagged, or distinct."""

import math
from typing import NamedTuple

from layoutc.building.network import Network
from layoutc.ir import DType, Formula, Value, call
from layoutc.ir.sizes import highest, maximum
from layoutc.ops import Accumulate, Concat, Gather, Partition, TopK


def flagged(net: Network, flags: Value, name: str, least: int = 0) -> Value:
    """The row-major positions of the true elements. Their number is a new size, with this name."""
    positions, count = net.emit_once(Partition(), flags)
    return net.narrow(positions, 0, 0, net.read_size(count, name, least, flags.type.size))


def taken(net: Network, data: Value, axis: int, positions: Value) -> Value:
    """`numpy.take` of a vector of positions that are known to lie in range."""
    return net.take_along_axes(data, {axis: positions}, in_range=True)


def unravelled(net: Network, positions: Value, shape: tuple[int, ...]) -> list[Value]:
    """For each axis, the indices of row-major positions."""

    def along(axis: int) -> Value:
        stride = math.prod(shape[axis + 1 :])
        whole = positions if stride == 1 else net.map(lambda x: x / stride, positions)
        return net.map(lambda x: call("fmod", x, shape[axis]), whole) if axis else whole

    return [along(axis) for axis in range(len(shape))]


def ascending(net: Network, data: Value, axis: int = 0) -> tuple[Value, ...]:
    """The sorted elements and their indices. The sort is stable, and NaN is last."""
    return net.emit(TopK(axis, data.shape[axis], largest=False), data)


class Distinct(NamedTuple):
    """Of each distinct row, where it is first and how often; of each row, which of those it is."""

    firsts: Value
    inverse: Value
    counts: Value


def distinct_rows(net: Network, rows: Value, is_sorted: bool) -> Distinct:
    """In lexical order, or in the order that they first occur. All NaNs count as one number."""
    total = rows.shape[0]
    order, is_new, ranks = (net.reshape(x, (total,)) for x in _ranked(net, _keys(net, rows)))
    starts = flagged(net, is_new, "unique")
    ends = net.narrow(net.add(Concat(0), starts, net.sizes([total])), 0, 1, starts.shape[0])
    firsts, counts = taken(net, order, 0, starts), net.map(lambda a, b: b - a, starts, ends)
    if is_sorted:
        return Distinct(firsts, ranks, counts)
    firsts, moved = ascending(net, firsts)
    _, places = ascending(net, moved)
    return Distinct(firsts, taken(net, places, 0, ranks), taken(net, counts, 0, moved))


def _keys(net: Network, rows: Value) -> Value:
    """One column that sorts as the rows do. Each round joins the ranks of neighbouring columns."""
    total, width = rows.shape
    keys = net.cast(rows, DType.u8) if rows.type.dtype is DType.bool_ else rows
    keys = net.pad(keys, 1, 0, maximum(1 - width, 0))
    while highest(width := keys.shape[1]) > 1:
        *_, ranks = _ranked(net, keys)
        half = (width + 1) // 2
        ranks = net.pad(ranks, 1, 0, 2 * half - width)
        pairs = (net.narrow(ranks, 1, start, half, step=2) for start in (0, 1))
        keys = net.map(lambda major, minor: major * total + minor, *pairs)
    return keys


def _ranked(net: Network, keys: Value) -> tuple[Value, Value, Value]:
    """For each column: its sorted order, where a new key starts in that, and each key's rank."""

    def is_new(key: Formula, previous: Formula, position: Formula) -> Formula:
        are_nan = call("bit_and", call("isnan", key), call("isnan", previous))
        differs = call("invert", call("bit_or", call("equal", key, previous), are_nan))
        return call("bit_or", differs, call("equal", position, 0))

    values, order = ascending(net, keys)
    before = net.narrow(net.pad(values, 0, 1, 0), 0, 0, keys.shape[0])
    starts = net.map(is_new, values, before, net.positions(keys, 0))
    seen = net.add(Accumulate(0, "sum"), net.cast(starts, DType.i64))
    _, places = ascending(net, order)
    return order, starts, net.map(lambda x: x - 1, net.add(Gather((0,)), seen, places))
