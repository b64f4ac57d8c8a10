"""Ops that move elements without arithmetic."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Array, Axes, Carried, Op, Shape, TensorType, require
from layoutc.ir.guards import expect
from layoutc.ir.sizes import is_at_most, minimum
from layoutc.ops.axes import Pads, all_but, permute, require_axes
from layoutc.ops.elementwise import common_size


@dataclass(frozen=True)
class Dimshuffle(Op):
    """`numpy.transpose`, into the layout of the result's type. It also converts layouts."""

    perm: Axes

    @property
    def is_identity(self) -> bool:
        return list(self.perm) == sorted(self.perm)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        require(
            sorted(self.perm) == list(range(data.rank)),
            f"{self.perm} is not a permutation of the axes of {data}",
        )
        return (data.with_shape(permute(data.shape, self.perm)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (inputs[0].transpose(self.perm),)

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [{axis: at for at, axis in enumerate(self.perm)}]


@dataclass(frozen=True)
class Reshape(Op):
    """The same elements in row-major order, in another shape."""

    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        problem = f"{data} cannot be reshaped to {self.shape}"
        expect(math.prod(self.shape), "==", data.size, problem)
        for size in self.shape:
            expect(0, "<=", size, problem)
        return (data.with_shape(self.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (inputs[0].reshape(self.shape),)


@dataclass(frozen=True)
class Concat(Op):
    """The inputs one after another along an axis."""

    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require_axes((self.axis,), min(input.rank for input in inputs))
        problem = f"{' and '.join(map(str, inputs))} cannot be joined along axis {self.axis}"
        require(len({(input.dtype, input.rank) for input in inputs}) == 1, problem)
        shape = tuple(
            sum(sizes) if axis == self.axis else common_size(set(sizes), problem)
            for axis, sizes in enumerate(zip(*(input.shape for input in inputs), strict=True))
        )
        return (inputs[0].with_shape(shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (np.concatenate(inputs, self.axis),)

    def transposed(self, perm: Axes) -> Op:
        return Concat(perm.index(self.axis))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [all_but([self.axis], input.rank) for input in inputs]


@dataclass(frozen=True)
class Pad(Op):
    """So many copies of a value before and after each axis."""

    pads: Pads
    value: float = 0

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        problem = f"{data} cannot be padded by {self.pads}"
        require(len(self.pads) == data.rank, problem)
        for amount in itertools.chain(*self.pads):
            expect(0, "<=", amount, problem)
        sizes = zip(data.shape, self.pads, strict=True)
        return (data.with_shape(tuple(size + sum(pair) for size, pair in sizes)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (np.pad(inputs[0], self.pads, constant_values=self.value),)

    def transposed(self, perm: Axes) -> Op:
        return replace(self, pads=permute(self.pads, perm))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [{axis: axis for axis, pads in enumerate(self.pads) if pads == (0, 0)}]


@dataclass(frozen=True)
class Slice(Op):
    """Element i of the result, along each axis, is element start + i * step of the input.

    A step of 0 broadcasts.
    """

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        problem = f"{self} does not fit {data}"
        require(len(self.starts) == len(self.steps) == len(self.shape) == data.rank, problem)
        for start, step, count, size in zip(
            self.starts, self.steps, self.shape, data.shape, strict=True
        ):
            expect(0, "<=", count, problem)
            first, last = (start, start + step * (count - 1))[:: -1 if step < 0 else 1]
            reads = minimum(count, 1)  # an empty slice may start anywhere
            if not is_at_most(0, first):
                expect(0, "<=", reads * first, problem)
            if not is_at_most(last + 1, size):
                expect(reads * (last + 1), "<=", size, problem)
        return (data.with_shape(self.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (np.broadcast_to(inputs[0][np.ix_(*self._indices())], self.shape),)

    def transposed(self, perm: Axes) -> Op:
        return Slice(*(permute(field, perm) for field in (self.starts, self.steps, self.shape)))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        axes = enumerate(zip(inputs[0].shape, self.shape, self.steps, strict=True))
        return [{a: a for a, (old, new, step) in axes if old == new and 1 in (step, new)}]

    def then(self, second: "Slice") -> "Slice":
        """The one slice that does what both do."""
        skipped = map(operator.mul, self.steps, second.starts)
        starts = map(operator.add, self.starts, skipped)
        return Slice(
            tuple(starts), tuple(map(operator.mul, self.steps, second.steps)), second.shape
        )

    def _indices(self) -> list[Array]:
        axes = zip(self.starts, self.steps, self.shape, strict=True)
        return [
            start + step * np.arange(size if step else min(size, 1)) for start, step, size in axes
        ]
