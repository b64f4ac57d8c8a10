"""Converters for matrix products."""

from layoutc.building.einsum import einsum
from layoutc.building.network import Network
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import DType, Value
from layoutc.ops import MatMul


@converts("Gemm")
def gemm(layer: OnnxLayer) -> Value:
    net = layer.net
    left, right = (
        _transposed(net, layer.input(at)) if layer.attribute(flag, 0) else layer.input(at)
        for at, flag in enumerate(("transA", "transB"))
    )
    alpha, beta = layer.attribute("alpha", 1.0), layer.attribute("beta", 1.0)
    dtype = left.type.dtype
    working = dtype if dtype.is_float or (alpha % 1, beta % 1) == (0, 0) else DType.f64

    def scaled(value: Value, factor: float) -> Value:
        value = net.cast(value, working)
        return value if factor == 1 else net.map(lambda x: x * factor, value)

    result = scaled(_product(net, left, right), alpha)
    if (bias := layer.optional(2)) and beta != 0:
        result = net.map(lambda x, b: x + b, result, scaled(bias, beta))
    return net.cast(result, dtype)


def _transposed(net: Network, matrices: Value) -> Value:
    axes = range(matrices.type.rank)
    return net.transpose(matrices, (*axes[:-2], *axes[-2:][::-1]))


@converts("MatMul")
def matmul(layer: OnnxLayer) -> Value:
    return _product(layer.net, layer.input(0), layer.input(1))


def _product(net: Network, left: Value, right: Value) -> Value:
    """`numpy.matmul`."""
    rank = max(left.type.rank, right.type.rank, 2)
    matrix = net.reshape(right, (*right.shape, 1)) if right.type.rank == 1 else right
    result = net.add(MatMul(), net.with_rank(left, rank), net.with_rank(matrix, rank))
    *batch, rows, columns = result.shape
    kept = [size for size, operand in ((rows, left), (columns, right)) if operand.type.rank > 1]
    return net.reshape(result, (*batch, *kept))


@converts("Einsum")
def einsum_(layer: OnnxLayer) -> Value:
    return einsum(layer.net, layer.attribute("equation"), layer.all_inputs())
