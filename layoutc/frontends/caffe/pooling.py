"""Converters for pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layoutc.building.limits import made
from layoutc.building.network import Network
from layoutc.frontends.caffe.layer import CaffeLayer, converts, require_images
from layoutc.frontends.caffe.windows import taps_of, windows_of
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ops import Concat, Pool, Reduce, Window
from layoutc.protos import Proto, enum_name

_LOWEST = float(np.finfo(np.float32).min)


@converts("Pooling")
def pooling(layer: CaffeLayer) -> Sequence[Value]:
    net, data, param = layer.net, layer.bottom(), layer.proto.pooling_param
    require_images(data)
    method = enum_name(param, "pool")
    declared = _global_windows(param, data) if param.global_pooling else windows_of(param, 2)
    fitted = _fitted(declared, data, _rounds_up(param))
    result = _pool(net, data, method, declared, fitted)
    if method == "MAX" and len(layer.proto.top) == 2:
        return [result, _places_of_maxima(net, data, result, fitted)]
    return [result]


@converts("SPP")
def spatial_pyramid(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.spp_param
    require_images(data)
    require(param.pyramid_height, "it needs a pyramid_height")
    levels = []
    for level in range(param.pyramid_height):
        declared = [_bin(extent, 2**level) for extent in data.shape[2:]]
        fitted = _fitted(declared, data, rounds_up=True)
        levels.append(_pool(net, data, enum_name(param, "pool"), declared, fitted))
    if len(levels) == 1:
        return levels[0]
    rows = (net.reshape(level, (level.shape[0], math.prod(level.shape[1:]))) for level in levels)
    return net.add(Concat(1), *rows)


def _bin(extent: int, bins: int) -> Window:
    size = -(-extent // bins)
    pad = (size * bins - extent + 1) // 2
    return Window(size, stride=size, pads=(pad, pad))


def _global_windows(param: Proto, data: Value) -> list[Window]:
    sizes = (param.kernel_size, param.kernel_h, param.kernel_w, param.pad, param.pad_h, param.pad_w)
    require(not any(sizes), "global pooling takes no kernel size and no pad")
    return [Window(extent) for extent in data.shape[2:]]


def _rounds_up(param: Proto) -> bool:
    return bool(param.ceil_mode) and enum_name(param, "round_mode") == "CEIL"


def _fitted(declared: Sequence[Window], data: Value, rounds_up: bool) -> list[Window]:
    """The windows with just the padding after the data that gives Caffe's output size."""
    # Padding on either axis makes both drop a last window that starts past the data.
    is_padded = any(window.pads[0] for window in declared)
    fitted = []
    for window, extent in zip(declared, data.shape[2:], strict=True):
        pad, size, stride = window.pads[0], window.size, window.stride
        require(pad < size, f"a pad of {pad} needs a kernel larger than {size}")
        last_start = (extent + 2 * pad - size + (stride - 1) * rounds_up) // stride * stride
        if is_padded and last_start >= pad + extent:
            last_start -= stride
        require(last_start >= 0, f"a kernel of {size} does not fit shape {data.shape}")
        fitted.append(replace(window, pads=(pad, max(last_start + size - pad - extent, 0))))
    return fitted


def _pool(
    net: Network, data: Value, method: str, declared: Sequence[Window], fitted: Sequence[Window]
) -> Value:
    if method == "STOCHASTIC":
        # At test time each element is weighted by its share of the window's sum.
        require(not any(w.pads[0] for w in declared), "stochastic pooling takes no pad")
        operands = net.map(lambda x: x * x, data), data
        means = (_pool(net, operand, "AVE", declared, fitted) for operand in operands)
        return net.map(lambda a, b: call("select", call("less", 0.0, b), a / b, 0.0), *means)
    if all(w.size == n and w.pads == (0, 0) for w, n in zip(fitted, data.shape[2:], strict=True)):
        return net.add(Reduce((2, 3), "max" if method == "MAX" else "mean"), data)
    has_empty_window = any(window.pads[1] >= window.size for window in fitted)
    if method == "MAX":
        result = net.add(Pool.spatial("max", fitted), data)
        return net.map(lambda x: call("max", x, _LOWEST), result) if has_empty_window else result
    require(
        not has_empty_window, f"its last window lies outside shape {data.shape}: it has no mean"
    )
    # The divisor counts the declared padding, but not the overhang from rounding up.
    counted = tuple((window.pads[0], min(window.pads)) for window in fitted)
    return net.add(Pool.spatial("mean", fitted, counted), data)


def _places_of_maxima(net: Network, data: Value, maxima: Value, windows: Sequence[Window]) -> Value:
    """Where in its image each window's first maximum lies, in row-major order."""

    def earlier(x: Formula, maximum: Formula, place: Formula, later: Formula) -> Formula:
        return call("select", call("equal", x, maximum), place, later)

    image = (1, 1, *data.shape[2:])
    places = net.constant(np.arange(made(*image)).reshape(image), DType.f32)
    taps = zip(taps_of(net, data, windows, _LOWEST), taps_of(net, places, windows, -1), strict=True)
    result = net.constant(-1, DType.f32)
    for seen, place in reversed(list(taps)):
        result = net.map(earlier, seen, maxima, place, result)
    return result
