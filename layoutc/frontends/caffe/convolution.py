"""Converters for convolution and its relatives."""

import math
import operator
from collections.abc import Sequence

from layoutc.frontends.caffe.layer import CaffeLayer, axis_of, converts
from layoutc.frontends.caffe.weights import Blob
from layoutc.frontends.caffe.windows import taps_of, windows_of
from layoutc.frontends.deconvolution import conv_transpose
from layoutc.ir import Value, require
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Concat, Conv, Window


@converts("Convolution", "Deconvolution", "ConvolutionDepthwise", "DepthwiseConvolution")
def convolution(layer: CaffeLayer) -> Sequence[Value]:
    """Each bottom gives one top, through the same filters."""
    net, param = layer.net, layer.proto.convolution_param
    batches = [_as_batch(layer, bottom) for bottom in layer.all_bottoms()]
    for data in batches:
        layer.expect_shape(data.shape, batches[0].shape, "its bottoms differ in shape")
    _, channels, *extents = batches[0].shape
    require(is_fixed(channels), f"its bottom's channels take no range, and are {channels}")
    windows = windows_of(param, len(extents))
    outputs, groups = _outputs_and_groups(layer, channels)
    is_transposed = layer.proto.type == "Deconvolution"
    leading = (channels, outputs // groups) if is_transposed else (outputs, channels // groups)
    filters, *bias = layer.weights(
        Blob.filters((*leading, *(window.size for window in windows)), outputs),
        *[Blob.offsets((outputs,))] * param.bias_term,
    )

    def convolve(data: Value) -> Value:
        if is_transposed:
            return conv_transpose(net, data, filters, windows, groups, bias[0] if bias else None)
        result = net.add(_conv(windows, groups), data, filters)
        if bias:
            result = net.map(operator.add, result, net.per_channel(bias[0], result))
        return _as_top(layer, result)

    return list(map(convolve, batches))


@converts("Im2col")
def im2col(layer: CaffeLayer) -> Value:
    net, data = layer.net, _as_batch(layer, layer.bottom())
    batch, channels, *extents = data.shape
    windows = windows_of(layer.proto.convolution_param, len(extents))
    seen = list(taps_of(net, data, windows, 0))
    counts = seen[0].shape[2:]
    taps = [net.reshape(tap, (batch, channels, 1, *counts)) for tap in seen]
    columns = net.reshape(net.add(Concat(2), *taps), (batch, channels * len(taps), *counts))
    return _as_top(layer, columns)


def _outputs_and_groups(layer: CaffeLayer, channels: int) -> tuple[int, int]:
    param = layer.proto.convolution_param
    outputs, groups = param.num_output, param.group
    if layer.proto.type == "ConvolutionDepthwise":
        require(outputs in (0, channels), f"num_output must equal its {channels} channels")
        return channels, channels
    require(outputs, "it needs a num_output")
    require(
        groups and channels % groups == outputs % groups == 0,
        f"{channels} channels and {outputs} outputs do not divide into {groups} groups",
    )
    return outputs, groups


def _conv(windows: Sequence[Window], groups: int) -> Conv:
    return Conv(
        strides=tuple(window.stride for window in windows),
        pads=tuple(window.pads for window in windows),
        dilations=tuple(window.dilation for window in windows),
        groups=groups,
    )


def _as_batch(layer: CaffeLayer, bottom: Value) -> Value:
    """All the axes before the channels count as the batch."""
    axis = axis_of(layer.proto.convolution_param.axis, bottom)
    require(axis + 1 < bottom.type.rank, f"its bottom of shape {bottom.shape} has no spatial axes")
    return layer.net.reshape(bottom, (math.prod(bottom.shape[:axis]), *bottom.shape[axis:]))


def _as_top(layer: CaffeLayer, batch: Value) -> Value:
    leading = layer.bottoms[0].shape[: layer.proto.convolution_param.axis]
    return layer.net.reshape(batch, (*leading, *batch.shape[1:]))
