"""Writing at positions which other tensors give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from layoutc.ir import Array, Axes, Carried, DType, Op, Shape, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ir.guards import expect
from layoutc.ir.sizes import minimum
from layoutc.ops.axes import all_but, require_axes

ScatterReduction = Literal["none", "add", "mul", "max", "min"]

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True)
class Scatter(Op):
    """The data, with each of the updates written over an element, or combined with it.

    Along each of `axes` a further input says where; along the rest, positions stay. Updates apply
    in row-major order. Indices broadcast to them, and must lie in range: see `CheckIndex`.
    """

    axes: Axes
    reduction: ScatterReduction = "none"

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        data, updates, *indices = inputs
        require_axes(self.axes, data.rank)
        require(self.axes, "a scatter needs an axis")
        require(
            self.reduction in get_args(ScatterReduction)
            and (self.reduction == "none" or data.dtype is not DType.bool_),
            f"{data} has no reduction {self.reduction!r}",
        )
        require(
            [index.dtype for index in indices] == [DType.i64] * len(self.axes),
            f"each of the axes {self.axes} needs i64 indices",
        )
        problem = f"{data} cannot take the updates {updates}"
        require((updates.dtype, updates.rank) == (data.dtype, data.rank), problem)
        for axis in all_but(self.axes, data.rank):
            expect(updates.shape[axis], "<=", data.shape[axis], problem)
        for axis in self.axes:  # even a checked index needs an element to fall back on
            expect(minimum(updates.size, 1), "<=", data.shape[axis], problem)
        for index in indices:
            problem = f"the indices {index} do not fit the updates {updates}"
            require(index.rank == updates.rank, problem)
            for own, wanted in zip(index.shape, updates.shape, strict=True):
                if own != 1:
                    expect(own, "==", wanted, problem)
        return (data.with_shape(data.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data, updates, *indices = map(widened, inputs)
        places: dict[int, Array] = dict(enumerate(np.indices(updates.shape, sparse=True)))
        places.update(zip(self.axes, indices, strict=True))
        where = tuple(np.broadcast_to(x, updates.shape).ravel() for x in places.values())
        result = data.copy()
        if self.reduction == "none":
            result[where] = updates.ravel()  # of a repeated index, NumPy keeps the last
        else:
            with np.errstate(all="ignore"):
                _UFUNCS[self.reduction].at(result, where, updates.ravel())
        return (result,)

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        data, updates, *_ = inputs
        others = all_but(self.axes, data.rank)
        return [{a: a for a in others if updates.shape[a] == data.shape[a]} for _ in inputs]


@dataclass(frozen=True)
class ScatterInPlace(Scatter):
    """Only the updates are written, so the data must be state that the result replaces."""


@dataclass(frozen=True)
class ScatterOverFill(Scatter):
    """The data is one number, which fills a tensor of this `shape`, so no library stores that."""

    shape: Shape = field(kw_only=True)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        fill, *others = inputs
        require(fill.shape == (1,) * len(self.shape), f"{fill} cannot fill the shape {self.shape}")
        return super().infer([fill.with_shape(self.shape), *others])

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return super().evaluate([np.broadcast_to(inputs[0], self.shape), *inputs[1:]], types)

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [{} for _ in inputs]
