"""Converters for convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace

from layoutc.frontends.deconvolution import conv_transpose
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import Value, call, require
from layoutc.ir.sizes import is_fixed, maximum
from layoutc.ops import Conv, Pool, Reduce, Window
from layoutc.ops.axes import replace_at


def declared_windows(layer: OnnxLayer, sizes: Sequence[int]) -> list[Window]:
    rank = len(sizes)
    strides = layer.attribute("strides", None) or [1] * rank
    dilations = layer.attribute("dilations", None) or [1] * rank
    pads = layer.attribute("pads", None) or [0] * 2 * rank
    require(
        len(strides) == len(dilations) == len(pads) / 2 == rank,
        f"its kernel, strides, dilations or pads do not fit {rank} spatial axes",
    )
    return list(map(Window, sizes, strides, dilations, zip(pads, pads[rank:], strict=False)))


def _auto_pad(layer: OnnxLayer) -> str:
    return layer.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _windows(layer: OnnxLayer, sizes: Sequence[int]) -> list[Window]:
    rank = layer.input().type.rank - 2
    require(
        len(sizes) == rank, f"its kernel, strides, dilations or pads do not fit {rank} spatial axes"
    )
    windows, mode = declared_windows(layer, sizes), _auto_pad(layer)
    if mode == "NOTSET":
        return windows
    pairs = zip(windows, layer.input().shape[2:], strict=True)
    return [_auto_padded(window, extent, mode) for window, extent in pairs]


def _shared_out(total: int, mode: str) -> tuple[int, int]:
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return before, total - before


def _auto_padded(window: Window, extent: int, mode: str) -> Window:
    last_start = (extent - 1) // window.stride * window.stride
    total = 0 if mode == "VALID" else maximum(last_start + window.reach - extent, 0)
    before, after = _shared_out(total, mode)
    # The most padding that any extent needs gives every extent the same windows.
    return replace(window, pads=(before, after if is_fixed(total) else window.reach - 1 - before))


def _rounded_up(window: Window, extent: int) -> Window:
    """Pad further for a last, partial window, unless it would start past the tensor."""
    before, after = window.pads
    last_start = -(-(before + extent + after - window.reach) // window.stride) * window.stride
    if not is_fixed(last_start + window.reach - extent) and after < window.reach:
        return replace(window, pads=(before, min(after + window.stride, window.reach) - 1))
    if last_start >= before + extent:
        last_start -= window.stride
    return replace(window, pads=(before, max(last_start + window.reach - before - extent, 0)))


@converts("Conv")
def conv(layer: OnnxLayer) -> Value:
    net, weights = layer.net, layer.input(1)
    windows = _windows(layer, weights.shape[2:])
    op = Conv(
        strides=tuple(window.stride for window in windows),
        pads=tuple(window.pads for window in windows),
        dilations=tuple(window.dilation for window in windows),
        groups=layer.attribute("group", 1),
    )
    return _biased(layer, net.add(op, _with_channels(layer, weights.shape[1] * op.groups), weights))


@converts("ConvTranspose")
def transposed_conv(layer: OnnxLayer) -> Value:
    weights, mode = layer.input(1), _auto_pad(layer)
    data = _with_channels(layer, weights.shape[0])
    extents, windows = data.shape[2:], declared_windows(layer, weights.shape[2:])
    extras = layer.attribute("output_padding", None) or [0] * len(extents)
    sizes = layer.attribute("output_shape", [])[-len(extents) :]
    for at, (window, extent, extra) in enumerate(zip(windows, extents, extras, strict=True)):
        before, after = window.pads if mode == "NOTSET" else (0, 0)
        if sizes or mode.startswith("SAME"):
            full = (extent - 1) * window.stride + window.reach + extra
            total = full - (sizes[at] if sizes else extent * window.stride)
            before, _ = _shared_out(maximum(total, 0), mode)
            after = total - before
        windows[at] = replace(window, pads=(before, after - extra))
    groups = layer.attribute("group", 1)
    return conv_transpose(layer.net, data, weights, windows, groups, layer.optional(2))


def _with_channels(layer: OnnxLayer, channels: int) -> Value:
    """Kernels need their number, which the weights tell where the data does not."""
    data = layer.input()
    if is_fixed(data.shape[1]):
        return data
    layer.net.expect(data.shape[1], "==", channels, f"{data.type} does not fit the weights")
    return layer.net.reshape(data, replace_at(data.shape, 1, channels))


def _biased(layer: OnnxLayer, result: Value) -> Value:
    if bias := layer.optional(2):
        return layer.net.map(lambda x, b: x + b, result, layer.net.per_channel(bias, result))
    return result


def pool_windows(layer: OnnxLayer) -> tuple[list[Window], list[Window]]:
    """As they are declared, and as `ceil_mode` extends them."""
    declared = _windows(layer, layer.attribute("kernel_shape"))
    if layer.attribute("ceil_mode", 0) and not _auto_pad(layer).startswith("SAME"):
        return declared, list(map(_rounded_up, declared, layer.input().shape[2:]))
    return declared, declared


@converts("AveragePool")
def average_pool(layer: OnnxLayer) -> Value:
    (declared, windows), counted = pool_windows(layer), None
    if layer.attribute("count_include_pad", 0):
        pairs = list(zip(declared, windows, strict=True))
        require(
            not any(old.dilation > 1 and new.pads[1] > old.pads[1] for old, new in pairs),
            "runtimes disagree on the divisor of a dilated window that ceil_mode lets overhang. "
            "Pad the input, or turn count_include_pad off.",
        )
        counted = tuple((old.pads[0], min(old.pads[1], new.pads[1])) for old, new in pairs)
    return layer.net.add(Pool.spatial("mean", windows, counted), layer.input())


@converts("LpPool", "GlobalLpPool")
def lp_pool(layer: OnnxLayer) -> Value:
    net, data, order = layer.net, layer.input(), layer.attribute("p", 2)
    powers = net.map(lambda x: call("pow", call("abs", x), order), data)
    if layer.proto.op_type == "LpPool":
        _, windows = pool_windows(layer)
        mean = net.add(Pool.spatial("mean", windows, tuple(w.pads for w in windows)), powers)
        total = net.map(lambda x: x * math.prod(window.size for window in windows), mean)
    else:
        total = net.add(Reduce(tuple(range(2, data.type.rank)), "sum"), powers)
    return net.map(lambda x: call("pow", x, 1 / order), total)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(layer: OnnxLayer) -> Value:
    data = layer.input()
    axes = tuple(range(2, data.type.rank))
    is_max = layer.proto.op_type == "GlobalMaxPool"
    return layer.net.add(Reduce(axes, "max" if is_max else "mean"), data)
