"""Converters for max pooling and its inverse."""

import math

from layoutc.building.unpooling import max_pool_indices, max_unpool
from layoutc.frontends.onnx.converters.windows import pool_windows
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Value, require
from layoutc.ir.guards import expect_shape
from layoutc.ops import Pool


@converts("MaxPool")
def max_pool(layer: OnnxLayer) -> list[Value]:
    net, data, (_, windows) = layer.net, layer.input(), pool_windows(layer)
    maxima = net.add(Pool.spatial("max", windows), data)
    if not any(layer.proto.output[1:]):
        return [maxima]
    real = data if data.type.dtype.is_float else net.cast(data, DType.f32)  # only 8 bits are valid
    channels, plane = data.shape[1], math.prod(data.shape[2:])
    indices = net.map(
        lambda at, image, channel: at + (image * channels + channel) * plane,
        max_pool_indices(net, real, windows, column_major=layer.attribute("storage_order", 0)),
        *(net.positions(data, axis) for axis in range(2)),
    )
    return [maxima, indices]


@converts("MaxUnpool")
def unpool(layer: OnnxLayer) -> Value:
    net, values, indices = layer.net, layer.input(), layer.input(1)
    with net.guarding():
        problem = f"the indices {indices.type} do not fit the values {values.type}"
        expect_shape(indices.shape, values.shape, problem)
    if not (shape := layer.sizes("output_shape", 2, [], low=0)):
        windows, _ = pool_windows(layer)
        require(
            all(min(w.size, w.stride) >= 1 and min(w.pads) >= 0 for w in windows),
            "its kernel and strides must be positive, and its pads not negative",
        )
        pairs = zip(windows, values.shape[2:], strict=True)
        shape = [*values.shape[:2], *((n - 1) * w.stride + w.reach - sum(w.pads) for w, n in pairs)]
    require(len(shape) == values.type.rank, f"{values.type} cannot be unpooled to {shape}")
    return max_unpool(net, values, indices, shape, axis=0)
