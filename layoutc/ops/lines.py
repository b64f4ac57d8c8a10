"""Ops that walk along one axis in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from layoutc.ir import Array, Axes, Carried, DType, Op, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ir.guards import expect
from layoutc.ops.axes import all_but, replace_at, require_axes


@dataclass(frozen=True)
class AlongAxis(Op):
    """An op on each line along one axis."""

    axis: int

    def transposed(self, perm: Axes) -> Op:
        return replace(self, axis=perm.index(self.axis))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [all_but([self.axis], inputs[0].rank)]


@dataclass(frozen=True)
class Accumulate(AlongAxis):
    """The running sum or product, each element's own included."""

    kind: Literal["sum", "product"]

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        require_axes((self.axis,), data.rank)
        require(self.kind in ("sum", "product"), f"there is no running {self.kind!r}")
        return (data.with_shape(data.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data = widened(inputs[0])
        return ((np.cumsum if self.kind == "sum" else np.cumprod)(data, self.axis, data.dtype),)


@dataclass(frozen=True)
class TopK(AlongAxis):
    """The largest or smallest elements, best first, and their indices.

    Of equal elements the earlier wins. NaN counts as larger than any number.
    """

    count: int
    largest: bool

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        require_axes((self.axis,), data.rank)
        problem = f"axis {self.axis} of {data} does not have {self.count} elements"
        expect(0, "<=", self.count, problem)
        expect(self.count, "<=", data.shape[self.axis], problem)
        shape = replace_at(data.shape, self.axis, self.count)
        return data.with_shape(shape), TensorType.plain(DType.i64, shape)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        (data,), axis = inputs, self.axis
        if self.largest:
            backward = np.argsort(np.flip(data, axis), axis, kind="stable")
            order = data.shape[axis] - 1 - np.flip(backward, axis)
        else:
            order = np.argsort(data, axis, kind="stable")
        best = order.take(range(self.count), axis)
        return np.take_along_axis(data, best, axis), best
