"""Ops that turn run-time sizes into tensors, and a tensor's value into a size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Arg, Array, DType, Op, Shape, TensorType, Value, call, require
from layoutc.ir.guards import expect
from layoutc.ir.sizes import Symbol, highest, is_fixed, lowest
from layoutc.ops.elementwise import Elementwise


@dataclass(frozen=True)
class Sizes(Op):
    """A small i64 tensor whose elements, in row-major order, are sizes."""

    values: tuple[int, ...]
    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(
            is_fixed(*self.shape) and math.prod(self.shape) == len(self.values),
            f"{len(self.values)} sizes do not fill the shape {self.shape}",
        )
        return (TensorType.plain(DType.i64, self.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (np.array(self.values, np.int64).reshape(self.shape),)


@dataclass(frozen=True)
class Iota(Op):
    """The i64 vector 0, 1, 2, ... of a length that is known only at run time."""

    count: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        expect(0, "<=", self.count, f"a vector cannot have {self.count} elements")
        return (TensorType.plain(DType.i64, (self.count,)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (np.arange(self.count),)


@dataclass(frozen=True)
class ReadSize(Op):
    """Gives a symbol the value of an i64 scalar, for the nodes after it. Its result is its input.

    A value outside the symbol's range fails the run.
    """

    symbol: Symbol

    is_kept = True

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return (self.symbol,)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (count,) = inputs
        require((count.dtype, count.shape) == (DType.i64, ()), f"{count} is not an i64 scalar")
        return (count.with_shape(()),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (inputs[0],)

    def run(
        self, inputs: Sequence[Array], types: Sequence[TensorType], sizes: dict[Symbol, int]
    ) -> tuple[Array, ...]:
        symbol, count = self.symbol, int(inputs[0])
        problem = f"{symbol} is {count}, and must be from {symbol.low} to {symbol.high}"
        require(symbol.low <= count <= symbol.high, problem)
        sizes[symbol] = count
        return self.evaluate(inputs, types)


def sizes_of(value: Value) -> list[int] | None:
    """A tensor's integers, if they are constants or sizes. A boolean is 0 or 1."""
    op, dtype = value.node.op, value.type.dtype
    if dtype.is_float:
        return None
    if value.constant is not None:
        return list(map(int, value.constant.flat))
    if isinstance(op, Sizes):
        return list(op.values)
    if op == Elementwise(call(str(dtype), Arg(0))) and isinstance(
        value.node.inputs[0].node.op, Sizes
    ):
        sizes = list(value.node.inputs[0].node.op.values)
        return sizes if all(holds(dtype, size) for size in sizes) else None
    return None


def holds(dtype: DType, size: int) -> bool:
    """Whether a size fits an integer or boolean dtype in every run."""
    low, high = (0, 1) if dtype is DType.bool_ else dtype.limits
    return low <= lowest(size) and highest(size) <= high
