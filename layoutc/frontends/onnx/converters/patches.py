"""Converters for Col2Im and DeformConv, which take an image's patches apart from its pixels."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

from layoutc.building.network import Network
from layoutc.frontends.onnx.converters.windows import declared_windows
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.guards import expect_shape
from layoutc.ops import Conv, Gather, Resample, Window


def _all(*conditions: Formula) -> Formula:
    return reduce(lambda a, b: call("bit_and", a, b), conditions)


@converts("Col2Im")
def col2im(layer: OnnxLayer) -> Value:
    """Each pixel sums the taps that fall on it, one axis at a time."""
    net, columns = layer.net, layer.input()
    extents, sizes = layer.sizes("image_shape", 1, low=0), layer.setting("block_shape", 2)
    require(columns.type.rank == 3, f"{columns.type} is not a batch of columns")
    require(len(extents) == len(sizes) > 0, f"blocks of {sizes} do not fit an image of {extents}")
    windows = declared_windows(layer, sizes)
    with net.guarding():
        counts = list(map(Window.positions, windows, extents))
        images = columns.shape[0], columns.shape[1] // math.prod(sizes)
        shape = images[0], images[1] * math.prod(sizes), math.prod(counts)
        expect_shape(columns.shape, shape, f"{columns.type} does not hold blocks of shape {shape}")
    paired = (2 + axis + side * len(sizes) for axis in range(len(sizes)) for side in range(2))
    image = net.transpose(net.reshape(columns, (*images, *sizes, *counts)), (0, 1, *paired))
    image = net.reshape(image, (*images, *(x * y for x, y in zip(sizes, counts, strict=True))))
    image = net.cast(image, DType.i32) if image.type.dtype is DType.bool_ else image
    for axis, (window, extent) in enumerate(zip(windows, extents, strict=True), 2):
        image = _overlap_added(net, image, axis, window, extent)
    return net.cast(image, columns.type.dtype)


def _overlap_added(net: Network, data: Value, axis: int, window: Window, extent: int) -> Value:
    """From [taps * positions] along the axis, to [extent]."""
    count, stride = window.positions(extent), window.stride
    skip = stride if window.dilation == 1 else 1  # between the taps that can fall on one pixel

    def source(pixel: Formula, turn: Formula) -> Formula:
        padded = pixel + window.pads[0]
        tap = call("fmod", padded, skip) + turn * skip
        start = padded - tap * window.dilation
        is_there = _all(
            call("less", tap, window.size),
            call("less_equal", 0, start),
            call("less", start, count * stride),
            call("equal", call("fmod", start, stride), 0),
        )
        return call("select", is_there, tap * count + start / stride, -1)

    pixels = net.reshape(net.arange(extent), (extent, 1))
    sources = net.map(source, pixels, net.arange(-(-window.size // skip)))
    weights = net.cast(net.map(lambda x: call("less_equal", 0, x), sources), data.type.dtype)
    return net.add(Resample(axis), data, net.map(lambda x: call("max", x, 0), sources), weights)


@converts("DeformConv")
def deform_conv(layer: OnnxLayer) -> Value:
    """The patches are sampled by one gather for each corner, and multiplied by one conv."""
    net, data, weights, offsets = layer.net, layer.input(), layer.input(1), layer.input(2)
    require(data.type.rank == weights.type.rank > 2, f"{weights.type} does not fit {data.type}")
    (batch, channels, *extents), (filters, depth, *sizes) = data.shape, weights.shape
    require(layer.attribute("kernel_shape", sizes) == sizes, f"its weights are {weights.type}")
    windows, taps, groups = (
        declared_windows(layer, sizes),
        math.prod(sizes),
        layer.attribute("offset_group", 1),
    )
    require(groups > 0 and channels % groups == 0, f"{channels} channels make no {groups} groups")
    mask, bias = layer.optional(4), layer.optional(3)
    with net.guarding():
        counts = list(map(Window.positions, windows, extents))
        for name, given, own in ("offsets", offsets, len(sizes)), ("mask", mask, 1):
            shape = batch, groups * taps * own, *counts
            expect_shape(given.shape if given else shape, shape, f"its {name} must be {shape}")

    # Each group of offsets is taken as an image of its own.
    images, pixels = batch * groups, math.prod(counts)
    planes = net.reshape(data, (images, channels // groups, math.prod(extents), 1))
    offsets = net.reshape(offsets, (images, taps, len(sizes), *counts))
    coordinates = [
        net.reshape(_coordinates(net, offsets, windows, axis), (images, 1, taps, pixels))
        for axis in range(len(sizes))
    ]
    patches = _interpolated(net, planes, coordinates, extents)
    if mask:
        patches = net.map(Formula.__mul__, patches, net.reshape(mask, coordinates[0].shape))

    conv = Conv((1, 1), ((0, 0), (0, 0)), (1, 1), layer.attribute("group", 1))
    patches = net.reshape(patches, (batch, channels, taps, pixels))
    result = net.add(conv, patches, net.reshape(weights, (filters, depth, taps, 1)))
    if bias:
        result = net.map(Formula.__add__, result, net.per_channel(bias, result))
    return net.reshape(result, (batch, filters, *counts))


def _coordinates(net: Network, offsets: Value, windows: Sequence[Window], axis: int) -> Value:
    """Where each tap falls along one axis, as [images, taps, *positions]."""
    window, later = windows[axis], math.prod(x.size for x in windows[axis + 1 :])
    own = net.take(offsets, 2, axis)
    real = "f64" if offsets.type.dtype is DType.f64 else "f32"

    def coordinate(offset: Formula, tap: Formula, position: Formula) -> Formula:
        within = call("fmod", tap / later, window.size) * window.dilation
        return call(real, position * window.stride + within - window.pads[0]) + call(real, offset)

    return net.map(coordinate, own, net.positions(own, 1), net.positions(own, 2 + axis))


def _interpolated(
    net: Network, planes: Value, coordinates: Sequence[Value], extents: Sequence[int]
) -> Value:
    """Linearly, with zeros all around. Axis 2 of the planes is flat over the extents."""

    def corner(sides: Sequence[int]) -> Value:
        def pixels(point: Sequence[Formula]) -> list[Formula]:
            return [call("floor", x) + side for x, side in zip(point, sides, strict=True)]

        def is_inside(point: Sequence[Formula]) -> Formula:
            pairs = zip(pixels(point), extents, strict=True)
            return _all(*(_all(call("less_equal", 0, x), call("less", x, n)) for x, n in pairs))

        def index(*point: Formula) -> Formula:
            steps = (math.prod(extents[axis + 1 :]) for axis in range(len(extents)))
            first, *rest = (call("i64", x) * n for x, n in zip(pixels(point), steps, strict=True))
            return call("select", is_inside(point), sum(rest, first), 0)

        def weight(*point: Formula) -> Formula:
            shares = (1 - call("abs", x - y) for x, y in zip(point, pixels(point), strict=True))
            return call("select", is_inside(point), reduce(Formula.__mul__, shares), 0)

        return net.map(
            lambda x, w: call("select", call("equal", w, 0), 0, x * w),
            net.add(Gather((2,)), planes, net.map(index, *coordinates)),
            net.cast(net.map(weight, *coordinates), planes.type.dtype),
        )

    corners = map(corner, itertools.product(range(2), repeat=len(extents)))
    return reduce(lambda a, b: net.map(Formula.__add__, a, b), corners)
