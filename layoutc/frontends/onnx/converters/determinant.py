"""The converter for Det: Gaussian elimination with partial pivoting, written out step by step."""

from layoutc.building.network import Network
from layoutc.building.searching import arg_extreme
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import Formula, Value, call, require
from layoutc.ir.sizes import is_fixed

_MOST_ROWS = 64  # each takes several kernels


@converts("Det")
def determinant(layer: OnnxLayer) -> Value:
    net, matrices = layer.net, layer.input()
    require(matrices.type.rank >= 2, f"{matrices.type} holds no matrices")
    *batch, rows, columns = matrices.shape
    require(is_fixed(rows, columns) and rows == columns, f"{matrices.type} is not fixed and square")
    require(rows <= _MOST_ROWS, f"matrices of over {_MOST_ROWS} rows are not supported")
    product = net.full((*batch, 1, 1), 1, matrices.type.dtype)
    for _ in range(rows - 1):
        pivot, matrices = _eliminated(net, matrices)
        product = net.map(Formula.__mul__, product, pivot)
    return net.reshape(net.map(Formula.__mul__, product, matrices) if rows else product, batch)


def _eliminated(net: Network, matrices: Value) -> tuple[Value, Value]:
    """The first column's pivot, negated if rows were swapped for it, and what is left."""
    down, across = matrices.type.rank - 2, matrices.type.rank - 1

    def split(data: Value, axis: int) -> tuple[Value, Value]:
        return net.narrow(data, axis, 0, 1), net.narrow(data, axis, 1, data.shape[axis] - 1)

    def if_equal(a: Formula, b: Formula | int, then: Formula | int, other: Formula) -> Formula:
        return call("select", call("equal", a, b), then, other)

    magnitudes = net.map(lambda x: call("abs", x), split(matrices, across)[0])
    best = arg_extreme(net, magnitudes, down, "max")
    pivot, pivot_row = split(net.gather(matrices, {down: best}), across)
    top, lower = split(matrices, down)
    _, numbers = split(net.positions(matrices, down), down)
    swapped = net.map(if_equal, numbers, best, top, lower)
    column, rest = split(swapped, across)
    factors = net.map(lambda x, p: if_equal(p, 0, 0, x / p), column, pivot)
    signed = net.map(lambda p, at: if_equal(at, 0, p, -p), pivot, best)
    return signed, net.map(lambda x, f, r: x - f * r, rest, factors, pivot_row)
