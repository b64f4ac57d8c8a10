"""Ops on a buffer that has room to grow, such as a decoder's cache of keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Carried, Op, Shape, TensorType, require
from layoutc.ir.guards import expect, expect_shape
from layoutc.ops.axes import replace_at, require_axes
from layoutc.ops.matmul import MatMul


@dataclass(frozen=True)
class Overwrite(Op):
    """The first input, with the second in place of its elements from `start` on along an axis.

    Only those are written, so the first input must be state that nothing else reads.
    """

    axis: int
    start: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        whole, part = inputs
        problem = f"{part} does not fit into {whole} from {self.start} on"
        require_axes((self.axis,), part.rank)
        require(whole.dtype is part.dtype, problem)
        count = part.shape[self.axis]
        expect_shape(part.shape, replace_at(whole.shape, self.axis, count), problem)
        expect(0, "<=", self.start, problem)
        expect(self.start + count, "<=", whole.shape[self.axis], problem)
        return (whole.with_shape(whole.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        whole, part = inputs
        before, _, after = np.split(
            whole, [self.start, self.start + part.shape[self.axis]], self.axis
        )
        return (np.concatenate([before, part, after], self.axis),)


@dataclass(frozen=True)
class PrefixMatMul(MatMul):
    """A product with the first `k` rows and `n` columns of the weights, which are read in place."""

    k: int
    n: int

    def product_shape(self, data: Shape, weights: Shape) -> Shape:
        for used, size in zip((self.k, self.n), weights[-2:], strict=True):
            expect(used, "<=", size, f"matrices {weights} have no corner of {self.k} by {self.n}")
        return super().product_shape(data, (*weights[:-2], self.k, self.n))

    def product(self, data: Array, weights: Array) -> Array:
        return super().product(data, weights[..., : self.k, : self.n])

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [{} for _ in inputs]
