"""Converters for the ops that onnxruntime's quantiser writes, and fuses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import add, mul

from layoutc.building.quantising import dequantize, quantize_dynamically
from layoutc.frontends.onnx.activations import ACTIVATIONS, leaky
from layoutc.frontends.onnx.converters.microsoft.attention import attention
from layoutc.frontends.onnx.converters.microsoft.declaring import declares, restated
from layoutc.frontends.onnx.converters.normalisation import softmax
from layoutc.frontends.onnx.converters.products import gemm, matmul
from layoutc.frontends.onnx.converters.quantised import (
    along,
    by_row,
    dequantize_linear,
    dequantized,
    product_of,
    quantize_linear,
    quantized,
    scalar,
)
from layoutc.frontends.onnx.converters.recurrent import recurrent
from layoutc.frontends.onnx.converters.windows import average_pool
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import Value, call, evaluate_constant
from layoutc.ops import Concat, Reduce

_UNARY = "X X_scale X_zero_point Y_scale Y_zero_point"
_BINARY = "A A_scale A_zero_point B B_scale B_zero_point C_scale C_zero_point"

declares("QuantizeLinear", "x y_scale y_zero_point", axis=int)(quantize_linear)
declares("DequantizeLinear", "x x_scale x_zero_point", axis=int)(dequantize_linear)


@declares("QLinearAdd", _BINARY)
@declares("QLinearMul", _BINARY)
def qlinear_arithmetic(layer: OnnxLayer) -> Value:
    operation = add if layer.proto.op_type == "QLinearAdd" else mul
    return quantized(
        layer, layer.net.map(operation, dequantized(layer, 0), dequantized(layer, 3)), 6
    )


@declares("QLinearSigmoid", _UNARY)
def qlinear_sigmoid(layer: OnnxLayer) -> Value:
    sigmoid, _ = ACTIVATIONS["Sigmoid"]
    return quantized(layer, layer.net.map(sigmoid, dequantized(layer, 0)), 3)


@declares("QLinearLeakyRelu", _UNARY, alpha=float)
def qlinear_leaky_relu(layer: OnnxLayer) -> Value:
    formula = partial(leaky, alpha=layer.attribute("alpha", 0.01))
    return quantized(layer, layer.net.map(formula, dequantized(layer, 0)), 3)


@declares("QLinearSoftmax", _UNARY, axis=int, opset=int)
def qlinear_softmax(layer: OnnxLayer) -> Value:
    real = restated(layer, dequantized(layer, 0), axis=layer.attribute("axis", -1))
    return quantized(layer, softmax(replace(real, opset=layer.attribute("opset"))), 3)


@declares(
    "QLinearAveragePool",
    _UNARY,
    auto_pad=str,
    ceil_mode=int,
    channels_last=int,
    count_include_pad=int,
    kernel_shape=list[int],
    pads=list[int],
    strides=list[int],
)
def qlinear_average_pool(layer: OnnxLayer) -> Value:
    return _pooled(layer, lambda real: average_pool(replace(layer, inputs=[real])))


@declares("QLinearGlobalAveragePool", _UNARY, channels_last=int)
def qlinear_global_average_pool(layer: OnnxLayer) -> Value:
    mean = Reduce(tuple(range(2, layer.input().type.rank)), "mean")
    return _pooled(layer, partial(layer.net.add, mean))


def _pooled(layer: OnnxLayer, pool: Callable[[Value], Value]) -> Value:
    net, real = layer.net, dequantized(layer, 0)
    if not layer.attribute("channels_last", 0):
        return quantized(layer, pool(real), 3)
    last = real.type.rank - 1
    pooled = pool(net.transpose(real, (0, last, *range(1, last))))
    return quantized(layer, net.transpose(pooled, (0, *range(2, last + 1), 1)), 3)


@declares("QLinearConcat", "Y_scale Y_zero_point ...", axis=int)
def qlinear_concat(layer: OnnxLayer) -> Value:
    parts = [dequantized(layer, at) for at in range(2, len(layer.inputs), 3)]
    axis = replace(layer, inputs=parts).axis()
    return quantized(layer, layer.net.add(Concat(axis), *parts), 0)


@declares(
    "QLinearWhere", "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point"
)
def qlinear_where(layer: OnnxLayer) -> Value:
    operands = layer.input(0), dequantized(layer, 1), dequantized(layer, 4)
    return quantized(layer, layer.net.map(partial(call, "select"), *operands), 7, like=1)


@declares(
    "QGemm",
    "A a_scale a_zero_point B b_scale b_zero_point C y_scale y_zero_point",
    alpha=float,
    transA=int,
    transB=int,
)
def qgemm(layer: OnnxLayer) -> Value:
    net, bias = layer.net, layer.optional(6)
    weights = _weights(layer, 3, 4, 5, axis=0 if layer.attribute("transB", 0) else 1)
    if bias:  # it joins the sums before alpha does
        scale = product_of(net, layer.input(1), layer.input(4))
        bias = dequantize(net, net.with_rank(bias, 2), scale, None)
        bias = net.map(lambda x: x * layer.attribute("alpha", 1.0), bias)
    real = gemm(replace(layer, inputs=[dequantized(layer, 0), weights, bias]))
    return quantized(layer, real, 7) if layer.optional(7) else real


@declares("DynamicQuantizeMatMul", "A B b_scale b_zero_point bias")
def dynamic_quantize_matmul(layer: OnnxLayer) -> Value:
    net = layer.net
    data = dequantize(net, *quantize_dynamically(net, layer.input()))
    weights = dequantize(net, layer.input(1), layer.input(2), layer.optional(3))
    return _biased_product(layer, data, weights, layer.optional(4))


@declares("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point b_zero_point bias")
def matmul_integer_to_float(layer: OnnxLayer) -> Value:
    net, levels, scale, zero = layer.net, layer.input(0), layer.input(2), layer.optional(4)
    data = dequantize(net, levels, by_row(net, scale, levels), zero and by_row(net, zero, levels))
    weights = dequantize(net, layer.input(1), layer.input(3), layer.optional(5))
    return net.cast(_biased_product(layer, data, weights, layer.optional(6)), scale.type.dtype)


def _biased_product(layer: OnnxLayer, data: Value, weights: Value, bias: Value | None) -> Value:
    net, product = layer.net, matmul(restated(layer, data, weights))
    return net.map(add, product, net.cast(bias, product.type.dtype)) if bias else product


@declares(
    "QAttention",
    "input weight bias input_scale weight_scale mask_index input_zero_point weight_zero_point past",
    only={"past_present_share_buffer": 0, "do_rotary": 0},
    mask_filter_value=float,
    num_heads=int,
    scale=float,
    unidirectional=int,
)
def quantised_attention(layer: OnnxLayer) -> Sequence[Value]:
    net, zero = layer.net, layer.optional(6)
    data = dequantize(net, layer.input(0), scalar(net, layer.input(3)), zero and scalar(net, zero))
    others = layer.input(2), layer.optional(5), layer.optional(8)
    return attention(replace(layer, inputs=[data, _weights(layer, 1, 4, 7, axis=1), *others]))


@declares(
    "DynamicQuantizeLSTM",
    "X W R B sequence_lens initial_h initial_c P W_scale W_zero_point R_scale R_zero_point",
    activation_alpha=list[float],
    activation_beta=list[float],
    activations=list[str],
    clip=float,
    direction=str,
    hidden_size=int,
    input_forget=int,
)
def dynamic_quantize_lstm(layer: OnnxLayer) -> Sequence[Value]:
    """Only its weights are rounded here, where onnxruntime rounds the data at each step too."""
    net = layer.net

    def weights(position: int, scale: int) -> Value:
        levels = layer.input(position)
        parameters = (layer.input(at) for at in (scale, scale + 1))
        shaped = (net.reshape(x, (x.shape[0], 1, x.type.size // x.shape[0])) for x in parameters)
        real = dequantize(net, levels, *shaped)
        constants = evaluate_constant(real.node)
        return net.transpose(net.add(constants[0]) if constants else real, (0, 2, 1))

    proto = type(layer.proto)(op_type="LSTM", output=layer.proto.output)
    inputs = [layer.input(0), weights(1, 8), weights(2, 10), *layer.inputs[3:8]]
    return recurrent(replace(layer, proto=proto, inputs=inputs))


def _weights(layer: OnnxLayer, position: int, scale: int, zero: int, axis: int) -> Value:
    net, levels, offset = layer.net, layer.input(position), layer.optional(zero)
    step = along(net, layer.input(scale), levels, axis)
    return dequantize(net, levels, step, offset and along(net, offset, levels, axis))
