"""Ops that read at positions which other tensors give."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Axes, Carried, DType, Op, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ir.guards import expect
from layoutc.ir.sizes import is_fixed, minimum
from layoutc.ops.axes import all_but, replace_at, require_axes
from layoutc.ops.elementwise import broadcast_shape


@dataclass(frozen=True)
class CheckIndex(Op):
    """Indices into an axis, with negative ones counted from its end. Any outside fail the run."""

    extent: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (indices,) = inputs
        require(indices.dtype is DType.i64, f"indices must be i64, not {indices}")
        if not is_fixed(self.extent):
            expect(minimum(indices.size, 1), "<=", self.extent, "it indexes an axis that is empty")
        return (indices.with_shape(indices.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        (indices,) = inputs
        outside = indices[(indices < -self.extent) | (indices >= self.extent)]
        require(not outside.size, f"indices {outside[:3]} lie outside an axis of {self.extent}")
        return (np.where(indices < 0, indices + self.extent, indices),)

    def transposed(self, perm: Axes) -> Op:
        return self

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [all_but((), inputs[0].rank)]


@dataclass(frozen=True)
class Gather(Op):
    """Along each of `axes` a further input says where to read; along the rest, positions stay.

    All inputs have one rank, and broadcast. Indices must lie in range: see `CheckIndex`.
    """

    axes: Axes

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        data, *indices = inputs
        require_axes(self.axes, data.rank)
        require(
            [index.dtype for index in indices] == [DType.i64] * len(self.axes),
            f"each of the axes {self.axes} needs i64 indices",
        )
        carried = tuple(1 if axis in self.axes else n for axis, n in enumerate(data.shape))
        return (data.with_shape(broadcast_shape([carried, *(index.shape for index in indices)])),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data, *indices = inputs
        given = dict(zip(self.axes, indices, strict=True))
        own = np.indices(data.shape, sparse=True)
        return (data[tuple(given.get(axis, own[axis]) for axis in range(data.ndim))],)

    def transposed(self, perm: Axes) -> Op:
        return Gather(tuple(perm.index(axis) for axis in self.axes))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        data, *indices = inputs
        return [all_but(self.axes, data.rank), *(all_but((), x.rank) for x in indices)]


@dataclass(frozen=True)
class Resample(Op):
    """Along the axis, result i is the sum over taps k of data[indices[i, k]] * weights[i, k].

    A tap of weight 0 only fills up the table: an infinity under it has no effect.
    """

    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        data, indices, weights = inputs
        require_axes((self.axis,), data.rank)
        require(
            indices.rank == 2
            and indices.shape == weights.shape
            and (indices.dtype, weights.dtype) == (DType.i64, data.dtype),
            f"{data} cannot be resampled by indices {indices} and weights {weights}",
        )
        return (data.with_shape(replace_at(data.shape, self.axis, indices.shape[0])),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data, indices, weights = inputs
        taps = np.moveaxis(widened(data), self.axis, -1)[..., indices]
        terms = np.where(weights == 0, 0, taps) * weights
        return (np.moveaxis(terms.sum(-1), -1, self.axis),)

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [all_but([self.axis], inputs[0].rank), {}, {}]
