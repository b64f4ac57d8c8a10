"""The builder that layers, gradients and update rules are written with."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from layoutc.building import limits
from layoutc.building.folding import FoldingBuilder
from layoutc.ir import (
    Arg,
    DType,
    Formula,
    Value,
    call,
)
from layoutc.ir.sizes import highest, is_at_most, is_fixed, lowest
from layoutc.ops import (
    CheckIndex,
    Dimshuffle,
    Elementwise,
    Gather,
    Iota,
    Moments,
    Pad,
    ReadSize,
    Reshape,
    ScatterOverFill,
    Slice,
)
from layoutc.ops.axes import replace_at
from layoutc.ops.elementwise import broadcast_shape
from layoutc.ops.scatter import ScatterReduction
from layoutc.ops.sizes import sizes_of


class Network(FoldingBuilder):
    """A graph builder with NumPy-like helpers."""

    def read_size(self, count: Value, name: str, low: int, high: int) -> int:
        """The value of a tensor of one integer, as a size. One outside the bounds fails the run."""
        if known := sizes_of(count):
            return known[0]
        if count not in self.counts:
            symbol = self.symbol(name, lowest(low), highest(high))
            self.node(ReadSize(symbol), [self.reshape(self.cast(count, DType.i64), ())])
            self.counts[count] = symbol.size
        return self.counts[count]

    def full(self, shape: Sequence[int], number: float, dtype: DType) -> Value:
        if not is_fixed(*shape):
            return self.expand(self.constant(number, dtype), shape)
        limits.made(*shape)
        return self.constant(np.broadcast_to(np.array(number, dtype.numpy), shape))

    def positions(self, like: Value, axis: int, dtype: DType = DType.i64) -> Value:
        """0, 1, 2, ... along one axis of a tensor, shaped to broadcast against it."""
        counted = self.arange(like.shape[axis], dtype)
        return self.reshape(counted, replace_at((1,) * like.type.rank, axis, like.shape[axis]))

    def arange(self, count: int, dtype: DType = DType.i64) -> Value:
        if is_fixed(count):
            return self.constant(np.arange(limits.made(count)), dtype)
        return self.cast(self.add(Iota(count)), dtype)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if value.type.size == 0 and not is_fixed(*shape):
            self.expect(math.prod(shape), "==", 0, f"{value.type} cannot be reshaped to {shape}")
            return self.full(shape, 0, value.type.dtype)
        return value if value.shape == tuple(shape) else self.add(Reshape(tuple(shape)), value)

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        return self.add(Dimshuffle(tuple(perm)), value)

    def with_rank(self, value: Value, rank: int) -> Value:
        """Put axes of size 1 in front, as NumPy does to broadcast."""
        return self.reshape(value, (1,) * (rank - value.type.rank) + value.shape)

    def per_channel(self, vector: Value, like: Value) -> Value:
        """Shape a vector to broadcast along axis 1 of another tensor."""
        channels, length = like.shape[1], vector.type.size
        self.expect(length, "==", channels, f"{vector.type} does not fit {channels} channels")
        return self.reshape(vector, (1, length) + (1,) * (like.type.rank - 2))

    def slice(self, data: Value, axis: int, taken: range) -> Value:
        return self.narrow(data, axis, taken.start if taken else 0, len(taken), taken.step)

    def narrow(self, data: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
        """`count` elements along an axis. Unlike a range's, these may be run-time sizes."""
        rank, step = data.type.rank, step if highest(count) > 1 else 1
        start = 0 if count == 0 else start
        if (start, count, step) == (0, data.shape[axis], 1):
            return data
        op = Slice(
            starts=replace_at((0,) * rank, axis, start),
            steps=replace_at((1,) * rank, axis, step),
            shape=replace_at(data.shape, axis, count),
        )
        return self.add(op, data)

    def flip(self, data: Value, axis: int) -> Value:
        return self.narrow(data, axis, data.shape[axis] - 1, data.shape[axis], -1)

    def pad(self, data: Value, axis: int, before: int, after: int, value: float = 0) -> Value:
        pads = replace_at(((0, 0),) * data.type.rank, axis, (before, after))
        return self.add(Pad(pads, value), data)

    def expand(self, data: Value, shape: Sequence[int]) -> Value:
        """Broadcast a tensor and a shape against each other."""
        data = self.with_rank(data, max(len(shape), data.type.rank))
        with self.guarding():
            shape = broadcast_shape([data.shape, (*[1] * (data.type.rank - len(shape)), *shape)])
        steps = tuple(int(old != 1 or new == 1) for old, new in zip(data.shape, shape, strict=True))
        return data if all(steps) else self.add(Slice((0,) * len(shape), steps, shape), data)

    def gather(self, data: Value, indices: dict[int, Value], in_range: bool = False) -> Value:
        """`Gather` along the axes that are the keys. Unless `in_range`, the indices are checked."""
        checked = (
            index if in_range else self._checked(self.cast(index, DType.i64), data.shape[axis])
            for axis, index in indices.items()
        )
        return self.add(Gather(tuple(indices)), data, *checked)

    def scatter_over_zeros(
        self,
        shape: Sequence[int],
        updates: Value,
        indices: dict[int, Value],
        reduction: ScatterReduction,
    ) -> Value:
        """`Scatter` along the axes that are the keys, by indices that are in range."""
        op = ScatterOverFill(tuple(indices), reduction, shape=tuple(shape))
        zero = self.full((1,) * len(shape), 0, updates.type.dtype)
        return self.add(op, zero, updates, *indices.values())

    def _checked(self, index: Value, extent: int) -> Value:
        """Constant indices into a run-time extent need only a guard."""
        if is_fixed(extent) or index.constant is None or not index.constant.size:
            return self.add(CheckIndex(extent), index)
        least, greatest = int(index.constant.min()), int(index.constant.max())
        problem = f"indices from {least} to {greatest} lie outside an axis of {extent}"
        self.expect(max(-least, greatest + 1), "<=", extent, problem)
        if least >= 0:
            return index
        return self.map(lambda x: call("select", call("less", x, 0), x + extent, x), index)

    def take_along_axes(
        self, data: Value, indices: dict[int, Value], in_range: bool = False
    ) -> Value:
        """Take a vector of indices along each of several axes, in one pass."""
        ones = (1,) * data.type.rank
        shaped = {a: self.reshape(x, replace_at(ones, a, x.type.size)) for a, x in indices.items()}
        return self.gather(data, shaped, in_range) if shaped else data

    def take(self, data: Value, axis: int, indices: Value | ArrayLike) -> Value:
        """`numpy.take`."""
        if not isinstance(indices, Value):
            indices = self.constant(indices, DType.i64)
        if (start := _start_of_run(sizes_of(indices), data.shape[axis])) is not None:
            taken = self.narrow(data, axis, start, indices.type.size)
        else:
            taken = self.take_along_axes(data, {axis: indices})
        return self.reshape(taken, (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))

    def map(self, function: Callable[..., Formula], *values: Value) -> Value:
        """Apply a scalar function to the elements of tensors, with NumPy's broadcasting."""
        rank = max(value.type.rank for value in values)
        formula = function(*(Arg(index) for index in range(len(values))))
        return self.add(Elementwise(formula), *(self.with_rank(value, rank) for value in values))

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.type.dtype == dtype else self.map(partial(call, str(dtype)), value)

    def batch_statistics(self, data: Value) -> tuple[Value, ...]:
        """The mean and biased variance of each channel."""
        return self.emit(Moments((0, *range(2, data.type.rank))), data)

    def batchnorm(
        self, data: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
    ) -> Value:
        scale, bias, mean, variance = (
            self.cast(self.per_channel(vector, data), data.type.dtype)
            for vector in (scale, bias, mean, variance)
        )
        factor = self.map(lambda s, v: s / call("sqrt", v + epsilon), scale, variance)
        return self.map(lambda x, m, f, b: (x - m) * f + b, data, mean, factor, bias)


def _start_of_run(indices: Sequence[int] | None, extent: int) -> int | None:
    """Where consecutive indices start, unless they wrap around or are sure to leave the axis."""
    if not indices or any(index != indices[0] + at for at, index in enumerate(indices)):
        return None
    if lowest(indices[0]) < 0 <= highest(indices[-1]):
        return None
    start = indices[0] if lowest(indices[0]) >= 0 else indices[0] + extent
    is_outside = is_at_most(start, -1) or is_at_most(extent + 1, start + len(indices))
    return None if is_outside else start
