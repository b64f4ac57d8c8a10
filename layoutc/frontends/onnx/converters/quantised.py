"""Converters for quantised ops. Each is read as a float op between Dequantize and Quantize."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import mul

from layoutc.building.network import Network
from layoutc.building.quantising import centre, dequantize, quantize, quantize_dynamically
from layoutc.frontends.onnx.converters.products import matmul
from layoutc.frontends.onnx.converters.windows import conv
from layoutc.frontends.onnx.layer import OnnxLayer, converts, dtype_of
from layoutc.frontends.onnx.small_types import SmallType, small_type
from layoutc.ir import DType, Value, call, require
from layoutc.ir.sizes import is_fixed
from layoutc.ops.axes import replace_at

Conversion = Callable[[Value, Value, Value], Value]  # of a tensor, its scale and its zero point


@converts("QuantizeLinear")
def quantize_linear(layer: OnnxLayer) -> Value:
    net, data, scale, zero = layer.net, layer.input(0), layer.input(1), layer.optional(2)
    code = layer.attribute("output_dtype", 0)
    small = layer.small_types.get(zero) if zero else small_type(code)
    zero = zero or net.constant(0, small.holder if small else dtype_of(code) if code else DType.u8)

    def conversion(data: Value, scale: Value, zero: Value) -> Value:
        if small and small.holder.is_float:
            real = (net.cast(x, DType.f32) for x in (data, scale, zero))
            level = net.map(lambda x, step, offset: x / step + offset, *real)
            return small.cast(net, level, layer.attribute("saturate", 1))
        levels = quantize(net, data, scale, zero)
        return _within(net, levels, small) if small else levels

    return layer.typed(_by_axis(layer, conversion, data, scale, zero), small)


@converts("DequantizeLinear")
def dequantize_linear(layer: OnnxLayer) -> Value:
    net, levels, scale = layer.net, layer.input(0), layer.input(1)
    zero = layer.optional(2) or net.constant(0, levels.type.dtype)
    real = _by_axis(layer, partial(dequantize, net), levels, scale, zero)
    code = layer.attribute("output_dtype", 0)
    if small := small_type(code) if code else layer.small_types.get(scale):
        return layer.typed(real, small)
    return net.cast(real, dtype_of(code) if code else scale.type.dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(layer: OnnxLayer) -> Sequence[Value]:
    levels, *parameters = quantize_dynamically(layer.net, layer.input())
    return levels, *(layer.net.reshape(x, ()) for x in parameters)


@converts("QLinearConv")
def qlinear_conv(layer: OnnxLayer) -> Value:
    net, weights, bias = layer.net, layer.input(3), layer.optional(8)
    scale, zero = (along(net, layer.input(at), weights, 0) for at in (4, 5))
    if bias:
        bias = dequantize(net, bias, product_of(net, layer.input(1), layer.input(4)), None)
    operands = dequantized(layer, 0), dequantize(net, weights, scale, zero), bias
    return quantized(layer, conv(replace(layer, inputs=operands)), 6)


@converts("ConvInteger")
def conv_integer(layer: OnnxLayer) -> Value:
    net, data, weights = layer.net, layer.input(0), layer.input(1)
    data_zero, weights_zero = layer.optional(2), layer.optional(3)
    operands = (
        centre(net, data, data_zero and scalar(net, data_zero)),
        centre(net, weights, weights_zero and along(net, weights_zero, weights, 0)),
    )
    return conv(replace(layer, inputs=operands))


@converts("QLinearMatMul")
def qlinear_matmul(layer: OnnxLayer) -> Value:
    net, left = layer.net, layer.input(0)
    operands = (
        dequantize(net, left, *(by_row(net, layer.input(at), left) for at in (1, 2))),
        dequantize(net, layer.input(3), layer.input(4), layer.input(5)),
    )
    return quantized(layer, matmul(replace(layer, inputs=operands)), 6)


@converts("MatMulInteger")
def matmul_integer(layer: OnnxLayer) -> Value:
    net, left, zero = layer.net, layer.input(0), layer.optional(2)
    operands = (
        centre(net, left, zero and by_row(net, zero, left)),
        centre(net, layer.input(1), layer.optional(3)),
    )
    return matmul(replace(layer, inputs=operands))


def dequantized(layer: OnnxLayer, position: int) -> Value:
    """An input that has its one scale and zero point after it."""
    net, zero = layer.net, layer.optional(position + 2)
    scale = scalar(net, layer.input(position + 1))
    return dequantize(net, layer.input(position), scale, zero and scalar(net, zero))


def quantized(layer: OnnxLayer, real: Value, position: int, like: int = 0) -> Value:
    """By the scale at a position, and the zero point after it or else in an input's dtype."""
    net = layer.net
    zero = layer.optional(position + 1) or net.constant(0, layer.input(like).type.dtype)
    return quantize(net, real, scalar(net, layer.input(position)), scalar(net, zero))


def scalar(net: Network, parameter: Value) -> Value:
    require(parameter.type.size == 1, f"{parameter.type} is not one scale or zero point")
    return net.reshape(parameter, ())


def product_of(net: Network, first: Value, second: Value) -> Value:
    return net.map(mul, net.cast(first, DType.f32), net.cast(second, DType.f32))


def along(net: Network, parameter: Value, tensor: Value, axis: int) -> Value:
    """A scale or a zero point for the whole tensor, or for each position along an axis."""
    if parameter.type.size == 1:
        return scalar(net, parameter)
    count, problem = (
        parameter.type.size,
        f"{parameter.type} does not fit axis {axis} of {tensor.type}",
    )
    net.expect(count, "==", tensor.shape[axis], problem)
    return net.reshape(parameter, replace_at((1,) * tensor.type.rank, axis, count))


def by_row(net: Network, parameter: Value, matrices: Value) -> Value:
    return (
        along(net, parameter, matrices, -2 % matrices.type.rank)
        if parameter.type.rank == 1
        else parameter
    )


def by_blocks(
    net: Network,
    conversion: Conversion,
    data: Value,
    parameters: Sequence[Value],
    axis: int,
    size: int,
) -> Value:
    """Each element of a scale or zero point serves `size` along the axis; the last, maybe fewer."""
    shape, extent = data.shape, data.shape[axis]
    require(size > 0 and is_fixed(extent), "blocks need a positive size, and an axis of fixed size")
    count = -(-extent // size)
    before, after = shape[:axis], shape[axis + 1 :]

    def shaped(parameter: Value) -> Value:
        if parameter.type.size == 1:
            return scalar(net, parameter)
        problem = f"{parameter.type} does not fit blocks of {size} along axis {axis} of {data.type}"
        require(parameter.type.rank == len(shape) and parameter.shape[axis] == count, problem)
        own = parameter.shape
        return net.reshape(parameter, (*own[: axis + 1], 1, *own[axis + 1 :]))

    size = min(size, extent)
    filled = net.pad(data, axis, 0, count * size - extent) if extent % size else data
    blocks = conversion(
        net.reshape(filled, (*before, count, size, *after)), *map(shaped, parameters)
    )
    return net.narrow(net.reshape(blocks, filled.shape), axis, 0, extent)


def _by_axis(layer: OnnxLayer, conversion: Conversion, data: Value, *parameters: Value) -> Value:
    net, size = layer.net, layer.attribute("block_size", 0)
    if all(x.type.size == 1 for x in parameters):
        return conversion(data, *(scalar(net, x) for x in parameters))
    if size:
        return by_blocks(net, conversion, data, parameters, layer.axis(1), size)
    return conversion(data, *(along(net, x, data, layer.axis(1)) for x in parameters))


def _within(net: Network, levels: Value, small: SmallType) -> Value:
    low, high = small.limits
    return net.map(lambda x: call("min", call("max", x, low), high), levels)
