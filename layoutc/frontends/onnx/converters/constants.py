"""Converters for ops whose results are known at compile time."""

import math

import numpy as np

from layoutc.building.limits import made
from layoutc.frontends.onnx.layer import OnnxLayer, array_of, converts, dtype_of
from layoutc.ir import DType, InvalidIR, Value

_CONSTANT_ATTRIBUTES = {
    "value_float": DType.f32,
    "value_floats": DType.f32,
    "value_int": DType.i64,
    "value_ints": DType.i64,
}


@converts("Constant")
def constant(layer: OnnxLayer) -> Value:
    if (tensor := layer.attribute("value", None)) is not None:
        return layer.net.constant(array_of(tensor))
    for name, dtype in _CONSTANT_ATTRIBUTES.items():
        if (numbers := layer.attribute(name, None)) is not None:
            return layer.net.constant(numbers, dtype)
    raise InvalidIR("only dense, numeric constants are supported")


@converts("ConstantOfShape")
def constant_of_shape(layer: OnnxLayer) -> Value:
    tensor = layer.attribute("value", None)
    fill = np.float32(0) if tensor is None else array_of(tensor).reshape(())
    made(*(shape := layer.setting("shape", 0)))
    return layer.net.constant(np.broadcast_to(fill, shape))


@converts("Shape")
def shape(layer: OnnxLayer) -> Value:
    sizes = layer.input().shape[layer.attribute("start", 0) : layer.attribute("end", None)]
    return layer.net.constant(sizes, DType.i64)


@converts("Size")
def size(layer: OnnxLayer) -> Value:
    return layer.net.constant(layer.input().type.size, DType.i64)


@converts("Range")
def range_(layer: OnnxLayer) -> Value:
    start, limit, delta = (
        layer.scalar(name, at) for at, name in enumerate(("start", "limit", "delta"))
    )
    dtype = layer.input().type.dtype
    # The count is rounded in the inputs' own precision, as exporters and other runtimes do it.
    real = np.float32 if dtype in (DType.f16, DType.f32) else np.float64
    count = math.ceil((real(limit) - real(start)) / real(delta))
    return layer.net.constant(start + np.arange(made(count)) * delta, dtype)


@converts("EyeLike")
def eye_like(layer: OnnxLayer) -> Value:
    (rows, columns), code = layer.input().shape, layer.attribute("dtype", None)
    dtype = layer.input().type.dtype if code is None else dtype_of(code)
    made(rows, columns)
    return layer.net.constant(np.eye(rows, columns, layer.attribute("k", 0)), dtype)
