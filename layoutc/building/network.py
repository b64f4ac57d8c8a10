"""The builder that layers, gradients and update rules are written with."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from layoutc.building import limits
from layoutc.ir import (
    Arg,
    Builder,
    DType,
    Formula,
    Node,
    Op,
    Value,
    call,
    evaluate_constant,
    require,
)
from layoutc.ops import (
    LRN,
    CheckIndex,
    Conv,
    Dimshuffle,
    Elementwise,
    Gather,
    MatMul,
    Moments,
    Pad,
    Pool,
    Reshape,
    Slice,
)
from layoutc.ops.axes import replace_at

_TAP_COST = 1 << 14  # a NumPy call, in elements


class Network(Builder):
    """A graph builder with NumPy-like helpers, which folds constants and keeps to the limits.

    Ops on constants are computed at once, so that shape arithmetic yields numbers.
    Empty tensors are constants too, so no kernel ever meets one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._layers = self._folding = 0

    def count_layer(self) -> None:
        self._layers += 1
        require(self._layers <= limits.MAX_NODES, f"there are over {limits.MAX_NODES:,} nodes")

    def append(self, node: Node) -> Node:
        for type in node.types:
            limits.require_tensor(type.shape)
        return super().append(node)

    def emit(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        types = op.infer([value.type for value in inputs])
        if inputs and not any(type.size for type in types):
            return tuple(self.constant(np.empty(type.shape), type.dtype) for type in types)
        node = Node(op, tuple(map(self._known_if_empty, inputs)), types, self.sources)
        if inputs and all(value.constant is not None for value in node.inputs):
            self._count_folding(node)
        if constants := evaluate_constant(node):
            return tuple(self.node(constant, ()).output for constant in constants)
        return self.append(node).outputs

    def add(self, op: Op, *inputs: Value) -> Value:
        (result,) = self.emit(op, *inputs)
        return result

    def _count_folding(self, node: Node) -> None:
        size = sum(type.size for type in node.types)
        if size > sum(type.size for type in node.input_types):
            limits.made(size)
        match node.op:
            case Conv() | MatMul():
                weights = node.inputs[1]
                size *= (
                    weights.type.size // weights.shape[node.op.channel_axes(weights.type.rank)[0]]
                )
            case Pool(sizes=sizes) | LRN(sizes=sizes):
                size = max(size, _TAP_COST) * math.prod(sizes)
        self._folding += size
        require(
            self._folding <= limits.MAX_FOLDING,
            f"folding constants would take over {limits.MAX_FOLDING:,} operations",
        )

    def _known_if_empty(self, value: Value) -> Value:
        return value if value.type.size else self.constant(np.empty(value.shape), value.type.dtype)

    def full(self, shape: Sequence[int], number: float, dtype: DType) -> Value:
        limits.made(*shape)
        return self.constant(np.broadcast_to(np.array(number, dtype.numpy), shape))

    def positions(self, like: Value, axis: int, dtype: DType = DType.i64) -> Value:
        """0, 1, 2, ... along one axis of a tensor, shaped to broadcast against it."""
        counted = self.constant(np.arange(limits.made(like.shape[axis])), dtype)
        return self.reshape(counted, replace_at((1,) * like.type.rank, axis, like.shape[axis]))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        return value if value.shape == tuple(shape) else self.add(Reshape(tuple(shape)), value)

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        return self.add(Dimshuffle(tuple(perm)), value)

    def with_rank(self, value: Value, rank: int) -> Value:
        """Put axes of size 1 in front, as NumPy does to broadcast."""
        return self.reshape(value, (1,) * (rank - value.type.rank) + value.shape)

    def per_channel(self, vector: Value, like: Value) -> Value:
        """Shape a vector to broadcast along axis 1 of another tensor."""
        channels = like.shape[1]
        require(vector.type.size == channels, f"{vector.type} does not fit {channels} channels")
        return self.reshape(vector, (1, channels) + (1,) * (like.type.rank - 2))

    def slice(self, data: Value, axis: int, taken: range) -> Value:
        if taken == range(data.shape[axis]):
            return data
        rank = data.type.rank
        op = Slice(
            starts=replace_at((0,) * rank, axis, taken.start),
            steps=replace_at((1,) * rank, axis, taken.step if len(taken) > 1 else 1),
            shape=replace_at(data.shape, axis, len(taken)),
        )
        return self.add(op, data)

    def pad(self, data: Value, axis: int, before: int, after: int, value: float = 0) -> Value:
        pads = replace_at(((0, 0),) * data.type.rank, axis, (before, after))
        return self.add(Pad(pads, value), data)

    def expand(self, data: Value, shape: Sequence[int]) -> Value:
        """Broadcast a tensor and a shape against each other."""
        shape = np.broadcast_shapes(data.shape, tuple(shape))
        data = self.with_rank(data, len(shape))
        steps = tuple(int(old == new) for old, new in zip(data.shape, shape, strict=True))
        return data if all(steps) else self.add(Slice((0,) * len(shape), steps, shape), data)

    def gather(self, data: Value, indices: dict[int, Value]) -> Value:
        """`Gather` along the axes that are the keys, with the indices checked."""
        checked = (
            self.add(CheckIndex(data.shape[axis]), self.cast(index, DType.i64))
            for axis, index in indices.items()
        )
        return self.add(Gather(tuple(indices)), data, *checked)

    def take_along_axes(self, data: Value, indices: dict[int, Value]) -> Value:
        """Take a vector of indices along each of several axes, in one pass."""
        ones = (1,) * data.type.rank
        shaped = {a: self.reshape(x, replace_at(ones, a, x.type.size)) for a, x in indices.items()}
        return self.gather(data, shaped) if shaped else data

    def take(self, data: Value, axis: int, indices: Value | ArrayLike) -> Value:
        """`numpy.take`."""
        if not isinstance(indices, Value):
            indices = self.constant(indices, DType.i64)
        known = [] if indices.constant is None else indices.constant.ravel().tolist()
        run = range(data.shape[axis])[known[0] :][: len(known)] if known else None
        if run and known == list(run):
            taken = self.slice(data, axis, run)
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
