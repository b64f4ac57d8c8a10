"""Converters for the forks' layers that change the size of images."""

import numpy as np

from layoutc.building.network import Network
from layoutc.building.resizing import resize_axis
from layoutc.frontends.caffe.layer import CaffeLayer, converts, require_images
from layoutc.frontends.caffe.segnet import upsample_by_mask
from layoutc.ir import Formula, Shape, Value, call, require
from layoutc.ir.sizes import is_fixed, maximum
from layoutc.ops import Resample


@converts("Upsample")
def upsample(layer: CaffeLayer) -> Value:
    """Darknet's layer, which repeats each pixel. SegNet's has a second bottom."""
    if len(layer.bottoms) > 1:
        return upsample_by_mask(layer)
    data, scale = layer.bottom(), layer.proto.upsample_param.scale
    given = [field.name for field, _ in layer.proto.upsample_param.ListFields()]
    require(set(given) <= {"scale"}, "with no mask, it takes only a scale")
    require_images(data)
    # Forks differ in the default, so there is none.
    require(scale >= 1 and scale.is_integer(), "it needs a scale that is a whole number")
    for axis in (2, 3):
        places = layer.net.arange(data.shape[axis] * int(scale))
        data = layer.net.take(data, axis, layer.net.map(lambda i: i / int(scale), places))
    return data


@converts("Interp")
def interp(layer: CaffeLayer) -> Value:
    """DeepLab's and PSPNet's layer: bilinear, with the corners aligned."""
    net, param = layer.net, layer.proto.interp_param
    for bottom in layer.take(1, 2):
        require_images(bottom)
    data = layer.bottoms[0]
    require(max(param.pad_beg, param.pad_end) <= 0, "its pads crop, so they cannot be positive")
    for axis in (2, 3):
        kept = data.shape[axis] + param.pad_beg + param.pad_end
        net.expect(1, "<=", kept, f"its pads leave nothing of shape {layer.bottoms[0].shape}")
        data = net.narrow(data, axis, -param.pad_beg, kept)
    for axis, size in enumerate(_interpolated_size(layer, data.shape[2:]), 2):
        if size == data.shape[axis]:
            continue
        if not is_fixed(size, data.shape[axis]):
            data = _interpolated_at_run_time(net, data, axis, size)
        else:
            below, fraction = np.divmod(np.linspace(0, data.shape[axis] - 1, size), 1)
            indices = below.astype(np.int64)[:, None] + (0, 1)
            weights = np.stack([1 - fraction, fraction], 1)
            data = resize_axis(net, data, axis, net.constant(indices), net.constant(weights))
    return data


def _interpolated_at_run_time(net: Network, data: Value, axis: int, size: int) -> Value:
    """Result i lies at i * last / spans, which integers hold exactly."""
    last, spans = data.shape[axis] - 1, maximum(size - 1, 1)

    def index(i: Formula, tap: Formula) -> Formula:
        return call("min", i * last / spans + tap, last)

    def weight(i: Formula, tap: Formula) -> Formula:
        rest = call("fmod", i * last, spans)
        return call("f32", call("select", call("equal", tap, 0), spans - rest, rest)) / spans

    grid = net.reshape(net.arange(size), (size, 1)), net.arange(2)
    return net.add(Resample(axis), data, net.map(index, *grid), net.map(weight, *grid))


def _interpolated_size(layer: CaffeLayer, extents: Shape) -> Shape:
    param = layer.proto.interp_param
    has_factor = param.HasField("zoom_factor") or param.HasField("shrink_factor")
    has_size = param.HasField("height") or param.HasField("width")
    require(
        has_factor + has_size + (len(layer.bottoms) == 2) == 1,
        "it needs just one of: zoom and shrink factors, height and width, or a second bottom",
    )
    if has_size:
        require(min(param.height, param.width) > 0, "it needs a positive height and width")
        return param.height, param.width
    if has_factor:
        require(min(param.zoom_factor, param.shrink_factor) > 0, "its factors must be positive")
        return tuple((n - 1) // param.shrink_factor * param.zoom_factor + 1 for n in extents)
    return layer.bottoms[1].shape[2:]
