"""Converters for ops that move elements without arithmetic."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from layoutc.building.reading import known_sizes
from layoutc.frontends.onnx.layer import OnnxLayer, axes_of, axis_of, converts
from layoutc.ir import DType, Formula, Shape, Value, call, require
from layoutc.ir.sizes import (
    highest,
    is_fixed,
    is_zero,
    is_zero_with,
    lowest,
    maximum,
    may_equal,
    minimum,
)
from layoutc.ops import Concat, Reduce


@converts("Identity")
def identity(layer: OnnxLayer) -> Value:
    return layer.input()


@converts("Reshape")
def reshape(layer: OnnxLayer) -> Value:
    net, data, given = layer.net, layer.input(), layer.optional(1)
    asked = known_sizes(net, given) if given else list(layer.sizes("shape", 1))
    sizes = _new_sizes(layer, [x if x is not None and _is_plain(x) else None for x in asked])
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) != 0:
        problem = f"{data.type} cannot be reshaped to {tuple(asked)}"
        require(not is_fixed(known, data.type.size) or data.type.size % known == 0, problem)
        sizes[sizes.index(-1)] = data.type.size // known
    return net.reshape(data, sizes)


def _is_plain(size: int) -> bool:
    """Whether it is -1 in every run or in none."""
    return is_fixed(size) or lowest(size) >= 0


def _new_sizes(layer: OnnxLayer, asked: Sequence[int | None]) -> list[int]:
    """With each 0 resolved. Where an element is None, a kernel works out what it means."""
    net, data, copies = layer.net, layer.input(), not layer.attribute("allowzero", 0)
    most = math.prod(max(highest(size), 1) for size in data.shape)
    most //= math.prod(max(lowest(size), 1) for size in asked if size is not None)
    least = min(lowest(data.type.size), 1)
    resolved = _resolved_shape(layer, -1 not in asked) if None in asked else None
    sizes = []
    for axis, size in enumerate(asked):
        if size is not None:
            sizes.append(_or_copied(size, axis, asked, data.shape) if copies else size)
        elif resolved:
            sizes += layer.read(net.take(resolved, 0, axis), "shape", least, most)
    return sizes


def _resolved_shape(layer: OnnxLayer, may_infer: bool) -> Value:
    """The shape input, with sizes for each 0 and for a -1."""
    net, (data, given) = layer.net, layer.all_inputs()
    rank = given.type.size
    shape = net.reshape(net.cast(given, DType.i64), (rank,))
    if not layer.attribute("allowzero", 0):
        own = net.sizes([*data.shape, *[0] * rank][:rank])
        shape = net.map(lambda x, old: call("select", call("equal", x, 0), old, x), shape, own)
    if not may_infer:
        return shape
    others = net.add(Reduce((0,), "product"), net.map(partial(call, "abs"), shape))
    rest = net.map(lambda x: data.type.size / x, others)
    return net.map(lambda x, r: call("select", call("equal", x, -1), r, x), shape, rest)


def _or_copied(size: int, axis: int, asked: Sequence[int | None], old: Shape) -> int:
    """A size of 0 stands for the old one."""
    if size == 0:
        return old[axis]
    if is_fixed(size) or axis >= len(old):
        return size
    # Most often the old size is 0 whenever this one is, or copying it could only fail.
    others = [*asked[:axis], *asked[axis + 1 :]]
    is_futile = is_zero_with(size, math.prod(old)) and all(
        x is not None and lowest(x) > 0 for x in others
    )
    return size if is_futile or is_zero_with(size, old[axis]) else size + is_zero(size) * old[axis]


@converts("Flatten")
def flatten(layer: OnnxLayer) -> Value:
    data, axis = layer.input(), layer.attribute("axis", 1)
    require(abs(axis) <= data.type.rank, f"axis {axis} is out of range for {data.type}")
    return layer.net.reshape(data, (math.prod(data.shape[:axis]), math.prod(data.shape[axis:])))


@converts("Squeeze")
def squeeze(layer: OnnxLayer) -> Value:
    data = layer.input()
    ones = [axis for axis, size in enumerate(data.shape) if size == 1]
    axes = axes_of(np.ravel(layer.setting("axes", 1, ())).tolist(), data.type.rank)
    for axis, size in enumerate(data.shape):
        if axis in axes and not is_fixed(size):
            layer.net.expect(size, "==", 1, f"axis {axis} of {data.type} cannot be squeezed")
        elif not axes and size != 1:
            problem = f"with no axes given, its rank depends on whether axis {axis} is 1"
            layer.net.expect(size, "!=", 1, problem)
    axes = axes or tuple(ones)
    return layer.net.reshape(data, [n for axis, n in enumerate(data.shape) if axis not in axes])


@converts("Unsqueeze")
def unsqueeze(layer: OnnxLayer) -> Value:
    data, axes = layer.input(), np.ravel(layer.setting("axes", 1)).tolist()
    sizes = list(data.shape)
    for axis in axes_of(axes, data.type.rank + len(axes)):
        sizes.insert(axis, 1)
    return layer.net.reshape(data, sizes)


@converts("Transpose")
def transpose(layer: OnnxLayer) -> Value:
    data = layer.input()
    return layer.net.transpose(data, layer.attribute("perm", range(data.type.rank)[::-1]))


@converts("Concat")
def concat(layer: OnnxLayer) -> Value:
    parts = [value for value in layer.all_inputs() if value.type.size != 0] or layer.all_inputs()
    axis = axis_of(layer.attribute("axis"), parts[0].type.rank)
    return parts[0] if len(parts) == 1 else layer.net.add(Concat(axis), *parts)


@converts("Expand")
def expand(layer: OnnxLayer) -> Value:
    net, asked = layer.net, layer.sizes("shape", 1, low=0)
    data = net.with_rank(layer.input(), max(len(asked), layer.input().type.rank))
    shape, sources = [1] * (data.type.rank - len(asked)) + asked, {}
    for axis, (old, new) in enumerate(zip(data.shape, shape, strict=True)):
        if is_fixed(old, new) or old == new or 1 in (old, new):
            continue
        # Only a run can tell which of the two is stretched, if either is.
        problem = f"{data.type} cannot be expanded to {tuple(asked)}"
        net.expect((old - 1) * (new - 1) * (old - new), "==", 0, problem)
        shape[axis] = 1
        if may_equal(old, 1):
            count = maximum(old, new) * minimum(old, 1) * minimum(new, 1)
            sources[axis] = net.map(partial(call, "min", old - 1), net.arange(count))
    return net.expand(net.take_along_axes(data, sources, in_range=True), shape)


@converts("Tile")
def tile(layer: OnnxLayer) -> Value:
    net, data, repeats = layer.net, layer.input(), layer.sizes("repeats", 1, low=0)
    stretched, sources = [1] * data.type.rank, {}
    for axis, (size, count) in enumerate(zip(data.shape, repeats, strict=True)):
        net.expect(0, "<=", count, "its repeats are negative")
        if size == 1 and not is_fixed(count):
            stretched[axis] = count
        elif count != 1:
            sources[axis] = net.map(partial(_wrapped, size), net.arange(size * count))
    return net.expand(net.take_along_axes(data, sources, in_range=True), stretched)


def _wrapped(size: int, position: Formula) -> Formula:
    return call("fmod", position, size)


@converts("DepthToSpace")
def depth_to_space(layer: OnnxLayer) -> Value:
    net, data, side = layer.net, layer.input(), layer.attribute("blocksize")
    batch, channels, height, width = data.shape
    depth = channels // side**2
    if layer.choice("mode", "DCR", "CRD") == "DCR":
        split, perm = (side, side, depth), (0, 3, 4, 1, 5, 2)
    else:
        split, perm = (depth, side, side), (0, 1, 4, 2, 5, 3)
    blocks = net.transpose(net.reshape(data, (batch, *split, height, width)), perm)
    return net.reshape(blocks, (batch, depth, height * side, width * side))


@converts("SpaceToDepth")
def space_to_depth(layer: OnnxLayer) -> Value:
    net, data, side = layer.net, layer.input(), layer.attribute("blocksize")
    batch, channels, height, width = data.shape
    down, across = height // side, width // side
    perm = (0, 3, 5, 1, 2, 4) if layer.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = net.transpose(net.reshape(data, (batch, channels, down, side, across, side)), perm)
    return net.reshape(blocks, (batch, channels * side**2, down, across))
