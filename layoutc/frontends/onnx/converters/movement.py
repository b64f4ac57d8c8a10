"""Converters for ops that move elements without arithmetic."""

import itertools
import math
from functools import partial

import numpy as np

from layoutc.building.limits import made
from layoutc.frontends.onnx.layer import OnnxLayer, axes_of, axis_of, converts
from layoutc.ir import DType, Value, call, require
from layoutc.ops import Concat, Pad


@converts("Identity")
def identity(layer: OnnxLayer) -> Value:
    return layer.input()


@converts("Reshape")
def reshape(layer: OnnxLayer) -> Value:
    data = layer.input()
    asked = layer.setting("shape", 1)
    copies = not layer.attribute("allowzero", 0)
    sizes = [data.shape[axis] if size == 0 and copies else size for axis, size in enumerate(asked)]
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        require(data.type.size % known == 0, f"{data.type} cannot be reshaped to {tuple(asked)}")
        sizes[sizes.index(-1)] = data.type.size // known
    return layer.net.reshape(data, sizes)


@converts("Flatten")
def flatten(layer: OnnxLayer) -> Value:
    data, axis = layer.input(), layer.attribute("axis", 1)
    require(abs(axis) <= data.type.rank, f"axis {axis} is out of range for {data.type}")
    return layer.net.reshape(data, (math.prod(data.shape[:axis]), math.prod(data.shape[axis:])))


@converts("Squeeze")
def squeeze(layer: OnnxLayer) -> Value:
    data = layer.input()
    ones = [axis for axis, size in enumerate(data.shape) if size == 1]
    axes = axes_of(np.ravel(layer.setting("axes", 1, ones)).tolist() or ones, data.type.rank)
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
    parts = [value for value in layer.all_inputs() if value.type.size] or layer.all_inputs()
    return layer.net.add(Concat(axis_of(layer.attribute("axis"), parts[0].type.rank)), *parts)


@converts("Split")
def split(layer: OnnxLayer) -> list[Value]:
    data, axis, count = layer.input(), layer.axis(0), len(layer.proto.output)
    extent = data.shape[axis]
    even = [min(-(-extent // count) * (at + 1), extent) for at in range(count)]
    stops = list(itertools.accumulate(layer.setting("split", 1, ()))) or even
    require(
        len(stops) == count and stops == sorted(stops) and stops[-1] == extent,
        f"the sizes of its parts do not add up to {extent}",
    )
    return [layer.net.slice(data, axis, range(*ends)) for ends in itertools.pairwise([0, *stops])]


@converts("Slice")
def slice_(layer: OnnxLayer) -> Value:
    data, starts, ends = layer.input(), layer.setting("starts", 1), layer.setting("ends", 2)
    axes = layer.setting("axes", 3, ()) or range(len(starts))
    steps = layer.setting("steps", 4, ()) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = data.shape[axis_of(axis, data.type.rank)]
        # Unlike Python, ONNX starts at the first element when `start` lies before it.
        taken = range(size)[max(start, -size) : end : step]
        data = layer.net.slice(data, axis_of(axis, data.type.rank), taken)
    return data


@converts("Pad")
def pad(layer: OnnxLayer) -> Value:
    net, data = layer.net, layer.input()
    rank, mode = data.type.rank, layer.choice("mode", "constant", "reflect", "edge", "wrap")
    axes, amounts = layer.setting("axes", 3, range(rank)), layer.setting("pads", 1)
    require(len(amounts) == 2 * len(axes), f"{len(amounts)} pads do not fit {len(axes)} axes")
    pads = [(0, 0)] * rank
    for given, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        axis = axis_of(given, rank)
        kept = range(data.shape[axis])[max(-before, 0) : after if after < 0 else None]
        added = data.shape[axis] + before + after - len(kept)
        require(added >= 0, f"its pads cut more than all of axis {axis}")
        data = net.slice(data, axis, kept)
        pads[axis] = (max(before, 0), max(after, 0)) if kept else (added, 0)
    if mode != "constant":
        for size, pair in zip(data.shape, pads, strict=True):
            made(size + sum(pair))
        sources = {
            axis: net.constant(np.pad(np.arange(data.shape[axis]), pair, mode))  # type: ignore[call-overload]
            for axis, pair in enumerate(pads)
            if any(pair)
        }
        return net.take_along_axes(data, sources)
    if (fill := layer.optional(2)) and fill.type.size and fill.constant is None:
        inside = net.add(Pad(tuple(pads)), net.full(data.shape, True, DType.bool_))
        return net.map(partial(call, "select"), inside, net.add(Pad(tuple(pads)), data), fill)
    value = np.asarray(layer.scalar("value", 2, 0), data.type.dtype.numpy).item()
    return net.add(Pad(tuple(pads), value), data)


@converts("Expand")
def expand(layer: OnnxLayer) -> Value:
    return layer.net.expand(layer.input(), layer.setting("shape", 1))


@converts("Tile")
def tile(layer: OnnxLayer) -> Value:
    data = layer.input()
    repeats = layer.setting("repeats", 1)
    require(all(count >= 0 for count in repeats), "its repeats are negative")
    pairs = zip(data.shape, repeats, strict=True)
    sources = {
        axis: layer.net.constant(np.arange(made(size, count)) % size)
        for axis, (size, count) in enumerate(pairs)
        if count != 1
    }
    return layer.net.take_along_axes(data, sources)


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
