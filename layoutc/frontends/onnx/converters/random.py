"""Converters for ops that draw random numbers."""

import struct
import zlib

import numpy as np

from layoutc.building.random import categorical, normal, uniform, working_float
from layoutc.frontends.onnx.layer import OnnxLayer, converts, dtype_of
from layoutc.ir import DType, Formula, Shape, Value, call, require


def _seed(layer: OnnxLayer) -> int:
    return zlib.crc32(struct.pack("<d", layer.attribute("seed", 0)))


def _dtype(layer: OnnxLayer, default: DType) -> DType:
    code = layer.attribute("dtype", None)
    return default if code is None else dtype_of(code)


def _wanted(layer: OnnxLayer) -> tuple[Shape, DType]:
    if layer.proto.op_type.endswith("Like"):
        return layer.input().shape, _dtype(layer, layer.input().type.dtype)
    shape = tuple(layer.attribute("shape"))
    require(min(shape, default=0) >= 0, f"a tensor cannot have shape {shape}")
    return shape, _dtype(layer, DType.f32)


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(layer: OnnxLayer) -> Value:
    net, (shape, dtype) = layer.net, _wanted(layer)
    low, high = layer.attribute("low", 0.0), layer.attribute("high", 1.0)
    require(low <= high, f"no number lies from {low} to {high}")
    draws = uniform(net, shape, dtype, _seed(layer))
    # Rounding must not give the upper end, which is left out.
    largest = float(np.nextafter(*np.array([high, low], dtype.numpy)))
    return net.cast(net.map(lambda x: call("min", low + x * (high - low), largest), draws), dtype)


@converts("RandomNormal", "RandomNormalLike")
def random_normal(layer: OnnxLayer) -> Value:
    net, (shape, dtype) = layer.net, _wanted(layer)
    mean, scale = layer.attribute("mean", 0.0), layer.attribute("scale", 1.0)
    draws = normal(net, shape, dtype, _seed(layer))
    return net.cast(net.map(lambda x: mean + x * scale, draws), dtype)


@converts("Bernoulli")
def bernoulli(layer: OnnxLayer) -> Value:
    net, chances = layer.net, layer.input()
    draws = uniform(net, chances.shape, chances.type.dtype, _seed(layer))
    hits = net.map(lambda x, p: call("less", x, p), draws, net.cast(chances, draws.type.dtype))
    return net.cast(hits, _dtype(layer, chances.type.dtype))


@converts("Multinomial")
def multinomial(layer: OnnxLayer) -> Value:
    logits, samples = layer.input(), layer.attribute("sample_size", 1)
    require(logits.type.rank == 2, f"{logits.type} is not a batch of logits")
    require(samples >= 1, f"it cannot take {samples} samples")
    chosen = categorical(layer.net, logits, samples, _seed(layer))
    return layer.net.cast(chosen, _dtype(layer, DType.i32))


@converts("Dropout")
def dropout(layer: OnnxLayer) -> list[Value]:
    net, data, ratio, is_training = layer.net, layer.input(), layer.optional(1), layer.optional(2)
    if not is_training or _is_zero(is_training) or (ratio and _is_zero(ratio)):
        return [
            data,
            net.full(data.shape, 1, DType.bool_ if layer.opset >= 10 else data.type.dtype),
        ]
    dtype = working_float(data.type.dtype)
    ratio = net.reshape(net.cast(ratio or net.constant(0.5), dtype), ())
    if ratio.constant is not None:
        require(0 <= ratio.constant < 1, f"its ratio is {ratio.constant}, and must be in [0, 1)")
    ratio = net.map(lambda on, x: call("select", on, x, 0), net.reshape(is_training, ()), ratio)
    draws = uniform(net, data.shape, dtype, _seed(layer))
    mask = net.map(lambda x, dropped: call("less_equal", dropped, x), draws, ratio)

    def thinned(x: Formula, is_kept: Formula, dropped: Formula) -> Formula:
        return call("select", is_kept, x / (1 - dropped), 0)

    return [net.cast(net.map(thinned, net.cast(data, dtype), mask, ratio), data.type.dtype), mask]


def _is_zero(value: Value) -> bool:
    return value.constant is not None and not value.constant.any()
