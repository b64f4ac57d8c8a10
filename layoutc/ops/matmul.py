"""Matrix multiplication."""

from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.ir import Array, Carried, Shape, TensorType, require
from layoutc.ir.guards import expect
from layoutc.ops.axes import all_but
from layoutc.ops.contraction import Contraction
from layoutc.ops.elementwise import broadcast_shape


@dataclass(frozen=True)
class MatrixProduct(Contraction):
    """[..., M, K] times [..., K, N]. Both have one rank, and the leading axes broadcast."""

    def product_shape(self, data: Shape, weights: Shape) -> Shape:
        problem = f"matrices of shapes {data} and {weights} cannot be multiplied"
        require(len(data) == len(weights) >= 2, problem)
        expect(data[-1], "==", weights[-2], problem)
        return (*broadcast_shape([data[:-2], weights[:-2]]), data[-2], weights[-1])

    def product(self, data: Array, weights: Array) -> Array:
        product: Array = data @ weights
        return product

    def channel_axes(self, rank: int) -> tuple[int, int]:
        return rank - 1, rank - 1

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        rank = inputs[0].rank
        extras = [all_but((), rank)] * len(inputs[2:])
        return [all_but([rank - 1], rank), all_but([rank - 2], rank), *extras]


@dataclass(frozen=True)
class MatMul(MatrixProduct):
    """A matrix product whose sums have the dtype of its operands, unless it is `mixed`."""
