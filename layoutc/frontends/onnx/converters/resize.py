"""Converters for Resize and Upsample. The taps of each axis are worked out at compile time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from layoutc.building.limits import made
from layoutc.building.resizing import resize_axis
from layoutc.frontends.onnx.layer import OnnxLayer, axis_of, converts
from layoutc.ir import Array, DType, Value, call, require
from layoutc.ops.axes import replace_at

_COORDINATE_MODES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """One axis that is resized: its old and new size, its scale, and the part that is read."""

    old: int
    new: int
    scale: float
    region: tuple[float, float]

    def coordinates(self, mode: str, real: type[np.floating]) -> Array:
        """Where each output falls in the input."""
        at: NDArray[np.floating] = np.arange(made(self.new), dtype=real)
        scale = real(self.scale)
        centred: Array = (at + 0.5) / scale - 0.5
        match mode:
            case "asymmetric":
                return np.asarray(at / scale)
            case "tf_half_pixel_for_nn":
                return np.asarray((at + 0.5) / scale)
            case "half_pixel_symmetric":
                return np.asarray(centred + self.old / 2 * (1 - self.new / (self.old * scale)))
            case "pytorch_half_pixel" if self.new == 1:
                return at
            case "align_corners":
                return at * (self.old - 1) / max(self.new - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.region
                fractions = at / (self.new - 1) if self.new > 1 else at + 0.5
                return (start + fractions * (end - start)) * (self.old - 1)
        return centred


@converts("Resize", "Upsample")
def resize(layer: OnnxLayer) -> Value:
    net, data, axes = layer.net, layer.input(), _resized_axes(layer)
    mode = layer.choice("mode", "nearest", "linear", "bilinear", "cubic")
    is_old = layer.opset < 11
    placing = (
        "asymmetric"
        if is_old
        else layer.choice("coordinate_transformation_mode", *_COORDINATE_MODES)
    )
    if mode == "nearest":
        sources = {at: _nearest(layer, axis, placing) for at, axis in axes.items()}
        moved = {
            at: net.constant(x) for at, x in sources.items() if list(x) != list(range(axes[at].old))
        }
        result = net.take_along_axes(data, moved)
    else:
        result = data if data.type.dtype.is_float else net.cast(data, DType.f32)
        # Axes that shrink go first, and inner ones before outer, for the least slow work.
        for at in sorted(axes, key=lambda at: (axes[at].new > axes[at].old, -at)):
            result = resize_axis(net, result, at, *_taps(layer, axes[at], placing, mode))
        result = net.cast(_rounded(layer, result, data.type.dtype), data.type.dtype)
    return _extrapolated(layer, result, axes) if placing == "tf_crop_and_resize" else result


def _resized_axes(layer: OnnxLayer) -> dict[int, _Axis]:
    shape = layer.input().shape
    axes = [axis_of(axis, len(shape)) for axis in layer.attribute("axes", range(len(shape)))]
    old = np.array([shape[axis] for axis in axes])
    if layer.opset >= 11 and (sizes := layer.setting("sizes", 3, [])):
        require(len(sizes) == len(axes), f"{len(sizes)} sizes do not fit {len(axes)} axes")
        scales = sizes / old
        policy = layer.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            sizes = np.floor(scales * old + 0.5)
    else:
        scales = np.array(layer.setting("scales", 1 if layer.opset < 11 else 2), np.float32)
        require(
            len(scales) == len(axes) and (scales > 0).all(), f"scales {scales} do not fit {shape}"
        )
        sizes = old.astype(np.float32) * scales
    is_cropping = layer.attribute("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    region = (is_cropping and layer.setting("roi", 1, [])) or [0] * len(axes) + [1] * len(axes)
    return {
        axis: _Axis(
            int(old[at]), int(sizes[at]), float(scales[at]), (region[at], region[len(axes) + at])
        )
        for at, axis in enumerate(axes)
    }


def _nearest(layer: OnnxLayer, axis: _Axis, placing: str) -> Array:
    """In float32, since that decides which way a position between two pixels falls elsewhere."""
    if layer.opset < 11:
        rounding = "ceil" if axis.scale < 1 else "floor"
    else:
        rounding = layer.choice("nearest_mode", *_ROUNDINGS)
    positions = _ROUNDINGS[rounding](axis.coordinates(placing, np.float32))
    return np.clip(positions, 0, axis.old - 1).astype(np.int64)


def _cubic_weight(distance: Array, a: float) -> Array:
    """Keys' convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(layer: OnnxLayer, axis: _Axis, placing: str, mode: str) -> tuple[Array, Array]:
    squeeze = min(axis.scale, 1) if layer.attribute("antialias", 0) else 1
    reach = math.ceil((2 if mode == "cubic" else 1) / squeeze)
    made(axis.new, 2 * reach)
    centres = axis.coordinates(placing, np.float64)[:, None]
    indices = np.floor(centres).astype(np.int64) + np.arange(1 - reach, 1 + reach)
    distances = np.abs(indices - centres) * squeeze
    if mode == "cubic":
        weights = _cubic_weight(distances, layer.attribute("cubic_coeff_a", -0.75))
    else:
        weights = np.maximum(1 - distances, 0)
    if layer.attribute("exclude_outside", 0):
        weights *= (indices >= 0) & (indices < axis.old)
    totals = weights.sum(1, keepdims=True)
    return indices, weights / np.where(totals == 0, 1, totals)


def _rounded(layer: OnnxLayer, result: Value, dtype: DType) -> Value:
    if dtype.is_float:
        return result
    low, high = dtype.limits
    return layer.net.map(lambda x: call("min", call("max", call("rint", x), low), high), result)


def _extrapolated(layer: OnnxLayer, result: Value, axes: dict[int, _Axis]) -> Value:
    net = layer.net
    fill = net.constant(layer.attribute("extrapolation_value", 0.0), result.type.dtype)
    for at, axis in axes.items():
        positions = axis.coordinates("tf_crop_and_resize", np.float32)
        if not (inside := (positions >= 0) & (positions <= axis.old - 1)).all():
            mask = net.constant(inside.reshape(replace_at((1,) * result.type.rank, at, -1)))
            result = net.map(partial(call, "select"), mask, result, fill)
    return result
