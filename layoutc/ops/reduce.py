"""Ops that combine the elements along some axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from layoutc.ir import Array, Axes, Carried, DType, Op, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ops.axes import all_but, renumber, require_axes

ReduceKind = Literal["sum", "mean", "product", "max", "min"]

_REFERENCES = {
    "sum": np.add,
    "mean": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def identity(kind: ReduceKind, dtype: DType) -> float:
    """What a reduction starts from."""
    lowest, highest = dtype.limits
    return {"product": 1, "max": lowest, "min": highest}.get(kind, 0)


@dataclass(frozen=True)
class AlongAxes(Op):
    """An op over all the elements that differ only along some axes."""

    axes: Axes

    @property
    def _dtype_kinds(self) -> str:
        return "f"

    def reduced(self, data: TensorType) -> TensorType:
        """The type with one element left along each of the axes."""
        require_axes(self.axes, data.rank)
        require(data.dtype.kind in self._dtype_kinds, f"it cannot take {data}")
        return data.with_shape(tuple(1 if a in self.axes else n for a, n in enumerate(data.shape)))

    def transposed(self, perm: Axes) -> Op:
        return replace(self, axes=renumber(self.axes, perm))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [all_but(self.axes, inputs[0].rank)]


@dataclass(frozen=True)
class Reduce(AlongAxes):
    """The reduced axes stay, with size 1."""

    kind: ReduceKind

    @property
    def _dtype_kinds(self) -> str:
        return "f" if self.kind == "mean" else "fiu"

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        require(self.kind in _REFERENCES, f"there is no reduction of kind {self.kind!r}")
        return (self.reduced(data),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data, start = widened(inputs[0]), identity(self.kind, types[0].dtype)
        total = _REFERENCES[self.kind].reduce(
            data, self.axes, data.dtype, keepdims=True, initial=start
        )
        return (total / (data.size // total.size) if self.kind == "mean" else total,)


@dataclass(frozen=True)
class Moments(AlongAxes):
    """The mean and the biased variance. The reduced axes stay, with size 1."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        return self.reduced(data), self.reduced(data)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data = widened(inputs[0])
        return data.mean(self.axes, keepdims=True), data.var(self.axes, keepdims=True)


@dataclass(frozen=True)
class Softmax(AlongAxes):
    """The exponentials, scaled so that they sum to 1 along the axes."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        return (self.reduced(data).with_shape(data.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data = widened(inputs[0])
        powers = np.exp(data - data.max(self.axes, keepdims=True, initial=-np.inf))
        return (powers / powers.sum(self.axes, keepdims=True),)
