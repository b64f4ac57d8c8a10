"""Converters for ops whose results are known from their attributes and from sizes."""

import operator

import numpy as np

from layoutc.building.network import Network
from layoutc.frontends.onnx.layer import OnnxLayer, array_of, converts, dtype_of
from layoutc.frontends.onnx.small_types import small_type
from layoutc.ir import DType, InvalidIR, Value, call, require
from layoutc.ir.sizes import is_fixed
from layoutc.ops.sizes import sizes_of

_CONSTANT_ATTRIBUTES = {
    "value_float": DType.f32,
    "value_floats": DType.f32,
    "value_int": DType.i64,
    "value_ints": DType.i64,
}


@converts("Constant")
def constant(layer: OnnxLayer) -> Value:
    if (tensor := layer.attribute("value", None)) is not None:
        return layer.typed(layer.net.constant(array_of(tensor)), small_type(tensor.data_type))
    for name, dtype in _CONSTANT_ATTRIBUTES.items():
        if (numbers := layer.attribute(name, None)) is not None:
            return layer.net.constant(numbers, dtype)
    raise InvalidIR("only dense, numeric constants are supported")


@converts("ConstantOfShape")
def constant_of_shape(layer: OnnxLayer) -> Value:
    tensor = layer.attribute("value", None)
    fill = np.float32(0) if tensor is None else array_of(tensor).reshape(())
    full = layer.net.full(layer.sizes("shape", 0, low=0), fill.item(), DType.of(fill.dtype))
    return full if tensor is None else layer.typed(full, small_type(tensor.data_type))


@converts("Shape")
def shape(layer: OnnxLayer) -> Value:
    sizes = layer.input().shape[layer.attribute("start", 0) : layer.attribute("end", None)]
    return layer.net.sizes(sizes)


@converts("Size")
def size(layer: OnnxLayer) -> Value:
    return layer.net.sizes([layer.input().type.size], ())


@converts("Range")
def range_(layer: OnnxLayer) -> Value:
    net, dtype = layer.net, layer.input().type.dtype
    start, limit, delta = (net.reshape(layer.input(at), ()) for at in range(3))
    require(delta.constant is None or delta.constant != 0, "its delta is 0")
    (count,) = layer.read(_range_count(net, start, limit, delta), "length", low=0)
    wide = DType.f64 if dtype.is_float else DType.i64
    counted, start, delta = net.arange(count, wide), net.cast(start, wide), net.cast(delta, wide)
    if sizes_of(delta) != [1]:
        counted = net.map(operator.mul, counted, delta)
    return net.cast(
        counted if sizes_of(start) == [0] else net.map(operator.add, counted, start), dtype
    )


def _range_count(net: Network, start: Value, limit: Value, delta: Value) -> Value:
    dtype = start.type.dtype
    if dtype.is_float:
        # The count is rounded in the inputs' own precision, as exporters and other runtimes do it.
        real = DType.f64 if dtype is DType.f64 else DType.f32
        span = net.map(operator.sub, net.cast(limit, real), net.cast(start, real))
    else:
        span = net.map(operator.sub, net.cast(limit, DType.i64), net.cast(start, DType.i64))
        if (known := sizes_of(delta)) and is_fixed(step := known[0]):
            return net.map(
                lambda x: (call("max", x if step > 0 else -x, 0) + (abs(step) - 1)) / abs(step),
                span,
            )
        span = net.cast(span, DType.f64)
    steps = net.map(operator.truediv, span, net.cast(delta, span.type.dtype))
    require(steps.constant is None or steps.constant < 2**62, "it has no end")
    return net.map(lambda x: call("i64", call("max", call("ceil", x), 0)), steps)


@converts("EyeLike")
def eye_like(layer: OnnxLayer) -> Value:
    net, data, code = layer.net, layer.input(), layer.attribute("dtype", None)
    require(data.type.rank == 2, f"{data.type} is no matrix")
    offset, places = layer.attribute("k", 0), (net.positions(data, axis) for axis in range(2))
    is_one = net.map(lambda row, column: call("equal", row + offset, column), *places)
    return net.cast(is_one, data.type.dtype if code is None else dtype_of(code))
