"""Converters for Resize and Upsample, which go by a table for each axis."""

import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from layoutc.building.network import Network
from layoutc.building.reading import known_numbers
from layoutc.building.resizing import resize_axis
from layoutc.frontends.onnx.converters.resize_tables import COORDINATE_MODES, ResizedAxis
from layoutc.frontends.onnx.layer import OnnxLayer, axis_of, converts
from layoutc.ir import DType, Value, call, require
from layoutc.ir.sizes import known_divisor, minimum, usual
from layoutc.ops.axes import replace_at


@converts("Resize", "Upsample")
def resize(layer: OnnxLayer) -> Value:
    net, data, axes = layer.net, layer.input(), _resized_axes(layer)
    mode = layer.choice("mode", "nearest", "linear", "bilinear", "cubic")
    if mode == "nearest":
        sources = {at: axis.nearest() for at, axis in axes.items()}
        moved = {at: x for at, x in sources.items() if not _is_identity(x, axes[at])}
        result = net.take_along_axes(data, moved, in_range=True)
    else:
        result = data if data.type.dtype.is_float else net.cast(data, DType.f32)
        # Axes that shrink go first, and inner ones before outer, for the least slow work.
        for at in sorted(axes, key=lambda at: (usual(axes[at].new) > usual(axes[at].old), -at)):
            result = resize_axis(net, result, at, *axes[at].taps(mode))
        result = net.cast(_rounded(layer, result, data.type.dtype), data.type.dtype)
    return _extrapolated(layer, result, axes) if _placing(layer) == "tf_crop_and_resize" else result


def _placing(layer: OnnxLayer) -> str:
    if layer.opset < 11:
        return "asymmetric"
    return layer.choice("coordinate_transformation_mode", *COORDINATE_MODES)


def _resized_axes(layer: OnnxLayer) -> dict[int, ResizedAxis]:
    """Those that stay as they are, as a batch does, are left out."""
    net, shape = layer.net, layer.input().shape
    axes = [axis_of(axis, len(shape)) for axis in layer.attribute("axes", range(len(shape)))]
    old = [shape[axis] for axis in axes]
    if layer.opset >= 11 and (given := layer.sizes("sizes", 3, [], low=0)):
        require(len(given) == len(axes), f"{len(given)} sizes do not fit {len(axes)} axes")
        new, scales = _by_sizes(layer, old, given)
    else:
        new, scales = _by_scales(layer, old)
    region = [net.constant(end, DType.f64) for end in (0, 1) for _ in axes]
    if _placing(layer) == "tf_crop_and_resize" and (roi := layer.optional(1)) and roi.type.size:
        region = _scalars(net, roi)
        require(len(region) == 2 * len(axes), f"its roi {roi.type} does not fit {len(axes)} axes")
    resized = {}
    for at, axis in enumerate(axes):
        numbers = scales[at], region[at], region[len(axes) + at]
        if new[at] != old[at] or [x.constant for x in numbers] != [1, 0, 1]:
            net.expect(minimum(new[at], 1), "<=", old[at], f"axis {axis} is empty, and cannot grow")
            resized[axis] = ResizedAxis(layer, _placing(layer), old[at], new[at], *numbers)
    return resized


def _by_sizes(
    layer: OnnxLayer, old: Sequence[int], new: list[int]
) -> tuple[list[int], list[Value]]:
    net = layer.net
    scales = [_ratio(net, *pair) for pair in zip(new, old, strict=True)]
    policy = layer.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return new, scales
    extreme = partial(call, "min" if policy == "not_larger" else "max")
    scale = reduce(partial(net.map, extreme), scales)
    sizes = net.map(lambda n, s: call("f64", n) * s + 0.5, net.sizes(old), scale)
    return layer.read(sizes, "size", low=0), [scale] * len(old)


def _by_scales(layer: OnnxLayer, old: Sequence[int]) -> tuple[list[int], list[Value]]:
    net = layer.net
    given = layer.optional(1 if layer.opset < 11 else 2)
    given = net.cast(given or net.constant(layer.attribute("scales"), DType.f32), DType.f32)
    known = known_numbers(net, given)
    require(
        len(known) == len(old) and all(scale is None or 0 < scale < 2**31 for scale in known),
        f"scales {known} do not fit {layer.input().shape}",
    )
    sizes = net.map(lambda n, s: call("f32", n) * s, net.sizes(old), net.reshape(given, [len(old)]))
    new = [
        size if scale == 1 else layer.read(net.take(sizes, 0, at), "size", low=0)[0]
        for at, (size, scale) in enumerate(zip(old, known, strict=True))
    ]
    return new, _scalars(net, given)


def _ratio(net: Network, new: int, old: int) -> Value:
    """A constant, if the two sizes are in proportion."""
    above, below = known_divisor(new), known_divisor(old)
    if new == old or (below and new * below == old * above):
        return net.constant(1 if new == old else above / below, DType.f64)
    return net.map(operator.truediv, *(net.cast(net.sizes([x], ()), DType.f64) for x in (new, old)))


def _scalars(net: Network, vector: Value) -> list[Value]:
    """Its elements in f64. Some may be constants though others depend on data."""
    flat = net.cast(net.reshape(vector, (vector.type.size,)), DType.f64)
    return [
        net.take(flat, 0, at) if number is None else net.constant(number, DType.f64)
        for at, number in enumerate(known_numbers(net, flat))
    ]


def _is_identity(sources: Value, axis: ResizedAxis) -> bool:
    if sources.constant is None or axis.new != axis.old:
        return False
    return np.array_equal(sources.constant, np.arange(axis.old))


def _rounded(layer: OnnxLayer, result: Value, dtype: DType) -> Value:
    if dtype.is_float:
        return result
    low, high = dtype.limits
    return layer.net.map(lambda x: call("min", call("max", call("rint", x), low), high), result)


def _extrapolated(layer: OnnxLayer, result: Value, axes: dict[int, ResizedAxis]) -> Value:
    net = layer.net
    fill = net.constant(layer.attribute("extrapolation_value", 0.0), result.type.dtype)
    for at, axis in axes.items():
        inside = axis.inside()
        if inside.constant is None or not inside.constant.all():
            mask = net.reshape(inside, replace_at((1,) * result.type.rank, at, axis.new))
            result = net.map(partial(call, "select"), mask, result, fill)
    return result
