"""Converters for pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layoutc.building.network import Network
from layoutc.frontends.caffe.layer import CaffeLayer, converts, require_images
from layoutc.frontends.caffe.windows import taps_of, windows_of
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ir.sizes import is_fixed, maximum, minimum
from layoutc.ops import Concat, Pool, Reduce, Window
from layoutc.protos import Proto, enum_name

_LOWEST = float(np.finfo(np.float32).min)


@converts("Pooling")
def pooling(layer: CaffeLayer) -> Sequence[Value]:
    net, data, param = layer.net, layer.bottom(), layer.proto.pooling_param
    require_images(data)
    method = enum_name(param, "pool")
    declared = _global_windows(param, data) if param.global_pooling else windows_of(param, 2)
    fitted = _fitted(net, declared, data, _rounds_up(param))
    result = _pool(net, data, method, declared, fitted)
    if method == "MAX" and len(layer.proto.top) == 2:
        return [result, _places_of_maxima(net, data, result, fitted)]
    return [result]


@converts("SPP")
def spatial_pyramid(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.spp_param
    require_images(data)
    require(param.pyramid_height, "it needs a pyramid_height")
    levels, method = [], enum_name(param, "pool")
    for level in range(param.pyramid_height):
        declared = [_bin(extent, 2**level) for extent in data.shape[2:]]
        if is_fixed(*data.shape[2:]):
            fitted = _fitted(net, declared, data, rounds_up=True)
            levels.append(_pool(net, data, method, declared, fitted))
        else:
            levels.append(_pool_by_bins(net, data, method, declared, 2**level))
    if len(levels) == 1:
        return levels[0]
    rows = (net.reshape(level, (level.shape[0], math.prod(level.shape[1:]))) for level in levels)
    return net.add(Concat(1), *rows)


def _bin(extent: int, bins: int) -> Window:
    size = -(-extent // bins)
    pad = (size * bins - extent + 1) // 2
    return Window(size, stride=size, pads=(pad, pad))


def _pool_by_bins(
    net: Network, data: Value, method: str, windows: Sequence[Window], bins: int
) -> Value:
    """A `Pool` has windows of fixed sizes. These tile the padded image, so they can be axes."""
    require(method != "STOCHASTIC", "its stochastic pooling takes no range of sizes")
    fill, shape = (_LOWEST if method == "MAX" else 0), data.shape[:2]
    for axis, window in enumerate(windows, 2):
        before = window.pads[0]
        net.expect(before + 1, "<=", window.size, f"shape {data.shape} does not fill {bins} bins")
        data = net.pad(data, axis, before, window.size * bins - before - data.shape[axis], fill)
        shape += (bins, window.size)
    pooled = net.add(Reduce((3, 5), "max" if method == "MAX" else "mean"), net.reshape(data, shape))
    return net.reshape(pooled, (*shape[:2], bins, bins))


def _global_windows(param: Proto, data: Value) -> list[Window]:
    sizes = (param.kernel_size, param.kernel_h, param.kernel_w, param.pad, param.pad_h, param.pad_w)
    require(not any(sizes), "global pooling takes no kernel size and no pad")
    return [Window(extent) for extent in data.shape[2:]]


def _rounds_up(param: Proto) -> bool:
    return bool(param.ceil_mode) and enum_name(param, "round_mode") == "CEIL"


def _fitted(net: Network, declared: Sequence[Window], data: Value, rounds_up: bool) -> list[Window]:
    """The windows with the padding after the data that gives Caffe's output size."""
    # Padding on either axis makes both drop a last window that starts past the data.
    is_padded = any(window.pads[0] != 0 for window in declared)
    fitted = []
    for window, extent in zip(declared, data.shape[2:], strict=True):
        pad, size, stride = window.pads[0], window.size, window.stride
        net.expect(pad + 1, "<=", size, f"a pad of {pad} needs a kernel larger than {size}")
        after = pad + (stride - 1) * rounds_up
        after = minimum(after, size - 1) if is_padded else after
        room = pad + extent + after - size
        net.expect(0, "<=", room, f"a kernel of {size} does not fit shape {data.shape}")
        if is_fixed(room % stride):  # then the padding that no window reaches is known
            after = maximum(after - room % stride, 0)
        fitted.append(replace(window, pads=(pad, after)))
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
    overhanging = [
        (w, n) for w, n in zip(fitted, data.shape[2:], strict=True) if w.pads[1] >= w.size
    ]
    if method == "MAX":
        result = net.add(Pool.spatial("max", fitted), data)
        return net.map(lambda x: call("max", x, _LOWEST), result) if overhanging else result
    for window, extent in overhanging:
        last_start = (window.positions(extent) - 1) * window.stride - window.pads[0]
        problem = f"its last window lies outside shape {data.shape}: it has no mean"
        net.expect(last_start + 1, "<=", extent, problem)
    # The divisor counts the declared padding, but not the overhang from rounding up.
    counted = tuple((window.pads[0], min(window.pads)) for window in fitted)
    return net.add(Pool.spatial("mean", fitted, counted), data)


def _places_of_maxima(net: Network, data: Value, maxima: Value, windows: Sequence[Window]) -> Value:
    """Where in its image each window's first maximum lies, in row-major order."""

    def earlier(x: Formula, maximum: Formula, place: Formula, later: Formula) -> Formula:
        return call("select", call("equal", x, maximum), place, later)

    image = (1, 1, *data.shape[2:])
    places = net.reshape(net.arange(math.prod(image), DType.f32), image)
    taps = zip(taps_of(net, data, windows, _LOWEST), taps_of(net, places, windows, -1), strict=True)
    result = net.constant(-1, DType.f32)
    for seen, place in reversed(list(taps)):
        result = net.map(earlier, seen, maxima, place, result)
    return result
