"""Converters for dense layers, arithmetic between blobs, and reductions."""

import math
import operator
from functools import partial, reduce

from layoutc.building.network import Network
from layoutc.building.searching import arg_extreme
from layoutc.frontends.caffe.layer import CaffeLayer, axis_of, converts
from layoutc.frontends.caffe.weights import Blob
from layoutc.ir import DType, Shape, Value, call, require
from layoutc.ops import Concat, MatMul, Reduce, TopK
from layoutc.protos import Proto, enum_name


@converts("InnerProduct")
def inner_product(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.inner_product_param
    axis, outputs = axis_of(param.axis, data), param.num_output
    require(outputs, "it needs a num_output")
    rows, inputs = math.prod(data.shape[:axis]), math.prod(data.shape[axis:])
    matrix, *bias = layer.weights(
        Blob.filters((inputs, outputs) if param.transpose else (outputs, inputs), outputs),
        *[Blob.offsets((outputs,))] * param.bias_term,
    )
    matrix = matrix if param.transpose else net.transpose(matrix, (1, 0))
    result = net.add(MatMul(), net.reshape(data, (rows, inputs)), matrix)
    result = net.map(operator.add, result, *bias) if bias else result
    return net.reshape(result, (*data.shape[:axis], outputs))


@converts("Embed")
def embed(layer: CaffeLayer) -> Value:
    net, param = layer.net, layer.proto.embed_param
    require(param.input_dim and param.num_output, "it needs an input_dim and a num_output")
    table, *bias = layer.weights(
        Blob((param.input_dim, param.num_output), -1, 1),
        *[Blob.offsets((param.num_output,))] * param.bias_term,
    )
    if bias and table.constant is not None:
        table = net.map(operator.add, table, bias.pop())
    rows = net.take(table, 0, layer.bottom())
    return net.map(operator.add, rows, *bias) if bias else rows


@converts("Eltwise")
def eltwise(layer: CaffeLayer) -> Value:
    net, terms, param = layer.net, layer.all_bottoms(), layer.proto.eltwise_param
    shapes = [term.shape for term in terms]
    problem = f"its bottoms differ in shape: {', '.join(map(str, shapes))}"
    for shape in shapes:
        layer.expect_shape(shape, shapes[0], problem)
    require(
        len(param.coeff) in (0, len(terms)),
        f"it has {len(terms)} bottoms, but {len(param.coeff)} coefficient(s)",
    )
    operation = enum_name(param, "operation")
    require(operation != "PROD" or not param.coeff, "a product takes no coefficients")
    if operation == "SUM" and param.coeff:
        terms = list(map(partial(_scaled, net), terms, param.coeff))
    function = {"SUM": "add", "PROD": "mul", "MAX": "max"}[operation]
    return reduce(partial(net.map, partial(call, function)), terms)


@converts("Scale")
def scale(layer: CaffeLayer) -> Value:
    net, param = layer.net, layer.proto.scale_param
    data, *given = layer.take(1, 2)
    shape = given[0].shape if given else _learned_shape(data, param)
    learned = layer.weights(
        *[Blob.factors(shape)] * (not given), *[Blob.offsets(shape)] * param.bias_term
    )
    operands = [_aligned(layer, operand, data, param.axis) for operand in (*given, *learned)]
    return net.map(
        (lambda x, s, b: x * s + b) if param.bias_term else operator.mul, data, *operands
    )


@converts("Bias")
def bias(layer: CaffeLayer) -> Value:
    net, param = layer.net, layer.proto.bias_param
    data, *given = layer.take(1, 2)
    (offset,) = given or layer.weights(Blob.offsets(_learned_shape(data, param)))
    return net.map(operator.add, data, _aligned(layer, offset, data, param.axis))


@converts("Axpy")
def axpy(layer: CaffeLayer) -> Value:
    net = layer.net
    factor, data, addend = layer.take(3)
    problem = (
        f"its bottoms must be N x C, and twice N x C x H x W, not {factor.shape}, "
        f"{data.shape} and {addend.shape}"
    )
    layer.expect_shape(addend.shape, data.shape, problem)
    layer.expect_shape(factor.shape, data.shape[:2] + (1,) * (factor.type.rank - 2), problem)
    factor = _aligned(layer, net.reshape(factor, data.shape[:2]), data, axis=0)
    return net.map(lambda a, x, y: a * x + y, factor, data, addend)


@converts("Reduction")
def reduction(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.reduction_param
    axis, operation = axis_of(param.axis, data), enum_name(param, "operation")
    if operation == "ASUM":
        data = net.map(partial(call, "abs"), data)
    elif operation == "SUMSQ":
        data = net.map(lambda x: x * x, data)
    op = Reduce(tuple(range(axis, data.type.rank)), "mean" if operation == "MEAN" else "sum")
    return net.reshape(_scaled(net, net.add(op, data), param.coeff), data.shape[:axis])


@converts("ArgMax")
def argmax(layer: CaffeLayer) -> Value:
    net, data, param = layer.net, layer.bottom(), layer.proto.argmax_param
    if param.HasField("axis"):
        values, indices = _largest(net, data, axis_of(param.axis, data), param.top_k)
        return values if param.out_max_val else indices
    batch = data.shape[axis_of(0, data)]
    rows = net.reshape(data, (batch, 1, math.prod(data.shape[1:])))
    values, indices = _largest(net, rows, 2, param.top_k)
    result = net.add(Concat(1), indices, values) if param.out_max_val else indices
    return net.reshape(result, result.shape + (1,) * (data.type.rank - 3))


def _largest(net: Network, data: Value, axis: int, count: int) -> tuple[Value, Value]:
    """Values and their indices, as floats. Of equal elements, Caffe puts the later first."""
    last = data.shape[axis] - 1
    if count == 1:
        index = arg_extreme(net, data, axis, "max", last=True)
        return net.add(Reduce((axis,), "max"), data), net.cast(index, DType.f32)
    backward = net.narrow(data, axis, last, last + 1, -1)
    values, indices = net.emit(TopK(axis, count, largest=True), backward)
    return values, net.map(lambda index: call("f32", last - index), indices)


def _scaled(net: Network, value: Value, factor: float) -> Value:
    return value if factor == 1 else net.map(lambda x: x * factor, value)


def _learned_shape(data: Value, param: Proto) -> Shape:
    available = data.shape[axis_of(param.axis, data) :]
    require(
        -1 <= param.num_axes <= len(available),
        f"shape {data.shape} does not have {param.num_axes} axes from axis {param.axis} on",
    )
    return available if param.num_axes == -1 else available[: param.num_axes]


def _aligned(layer: CaffeLayer, operand: Value, data: Value, axis: int) -> Value:
    """Shape an operand, which spans the data's axes from `axis` on, to broadcast."""
    first = axis_of(axis, data) if operand.shape else 0
    end = first + operand.type.rank
    problem = f"shape {operand.shape} does not fit {data.shape} from axis {first} on"
    layer.expect_shape(operand.shape, data.shape[first:end], problem)
    return layer.net.reshape(operand, (1,) * first + operand.shape + (1,) * (data.type.rank - end))
