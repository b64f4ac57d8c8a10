"""Converters for max pooling and its inverse."""

from layoutc.frontends.onnx.converters.windows import pool_windows
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Value
from layoutc.ops import Pool


@converts("MaxPool")
def max_pool(layer: OnnxLayer) -> Value:
    net, data, (_, windows) = layer.net, layer.input(), pool_windows(layer)
    real = data if data.type.dtype.is_float else net.cast(data, DType.f32)  # only 8 bits are valid
    return net.cast(net.add(Pool.spatial("max", windows), real), data.type.dtype)
