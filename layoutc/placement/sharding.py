"""Where the parts of a tensor lie, and what a node needs to compute a part of its result."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from layoutc.data.layer_split import LayerSplit
from layoutc.ir import InvalidIR, Node, Op, Shape, TensorType
from layoutc.ops import Convolution, Reshape, Slice
from layoutc.ops.axes import matching_axis, replace_at


@dataclass(frozen=True)
class Shard:
    """A device, and the part of an axis that it has. As fractions, the ends outlast a reshape."""

    device: str
    start: Fraction = Fraction(0)
    stop: Fraction = Fraction(1)

    @property
    def share(self) -> Fraction:
        return self.stop - self.start

    def span(self, extent: int) -> range:
        return range(int(self.start * extent), int(self.stop * extent))

    def index(self, shape: Shape, axis: int | None) -> tuple[slice, ...]:
        """Of its part of an array."""
        if axis is None:
            return ()
        span = self.span(shape[axis])
        return *[slice(None)] * axis, slice(span.start, span.stop)

    def fits(self, extent: int) -> bool:
        return (self.start * extent).denominator == (self.stop * extent).denominator == 1


@dataclass(frozen=True)
class Sharding:
    """Shards of a tensor along one axis. With no axis, each of their devices has all of it."""

    axis: int | None
    shards: tuple[Shard, ...]

    @classmethod
    def whole(cls, *devices: str) -> "Sharding":
        return cls(None, tuple(map(Shard, devices)))

    @classmethod
    def cut(cls, split: LayerSplit, axis: int, extent: int) -> "Sharding":
        """In the split's proportions. The largest remainders get what does not divide."""
        exact = {device: share * extent for device, share in split.shares}
        counts = {device: math.floor(count) for device, count in exact.items()}
        by_remainder = sorted(exact, key=lambda device: counts[device] - exact[device])
        for device in by_remainder[: extent - sum(counts.values())]:
            counts[device] += 1
        ends = (Fraction(x, extent) for x in itertools.accumulate(counts.values(), initial=0))
        spans = zip(counts, itertools.pairwise(ends), strict=True)
        shards = tuple(Shard(device, *span) for device, span in spans if counts[device])
        return cls(axis if len(shards) > 1 else None, shards)

    @property
    def devices(self) -> list[str]:
        return [shard.device for shard in self.shards]

    @property
    def is_partition(self) -> bool:
        """Whether every element is in exactly one shard."""
        starts, stops = [x.start for x in self.shards], [x.stop for x in self.shards]
        return [*starts, 1] == [0, *stops]

    def fits(self, shape: Shape) -> bool:
        """Whether every shard ends between two elements."""
        return self.axis is None or all(x.fits(shape[self.axis]) for x in self.shards)

    def shape_of(self, shard: Shard, shape: Shape) -> Shape:
        if self.axis is None:
            return shape
        return replace_at(shape, self.axis, len(shard.span(shape[self.axis])))

    def within_groups(self, groups: int) -> "Sharding":
        """Cut further, so that each shard is some of one group, or whole groups."""

        def pieces(shard: Shard) -> Iterator[Shard]:
            inner = math.ceil(shard.start * groups), math.floor(shard.stop * groups)
            ends = {shard.start, shard.stop, *(Fraction(x, groups) for x in inner)}
            kept = sorted(x for x in ends if shard.start <= x <= shard.stop)
            return (Shard(shard.device, *span) for span in itertools.pairwise(kept))

        return replace(self, shards=tuple(x for shard in self.shards for x in pieces(shard)))


def operand_axes(node: Node, axis: int) -> list[int | None]:
    """The axis of each input that goes with one of the result. None where all of it is needed."""
    op, shape = node.op, node.types[0].shape
    if isinstance(op, Reshape):
        return [matching_axis(shape, axis, node.inputs[0].shape)]
    axes = [
        next((own for own, to in carried.items() if to == axis and type.shape[own] > 1), None)
        for carried, type in zip(op.carried_axes(node.input_types), node.input_types, strict=True)
    ]
    if isinstance(op, Convolution) and axis == 1:
        axes[:2] = 1 if op.groups > 1 else None, 0
    return axes


def operand_shardings(node: Node, result: Sharding) -> list[Sharding] | None:
    """What each shard of the result needs of each input, or None if it cannot be computed so."""
    whole = Sharding.whole(*result.devices)
    if (axis := result.axis) is None:
        return [whole] * len(node.inputs)
    if any(type.rank <= axis for type in node.types):
        return None
    operands = [
        whole if x is None else Sharding(x, result.shards) for x in operand_axes(node, axis)
    ]
    if isinstance(op := node.op, Convolution) and axis == 1 and op.groups > 1:
        if result.within_groups(op.groups) != result:
            return None
        operands[0] = Sharding(1, tuple(_its_groups(x, op.groups) for x in result.shards))
    if isinstance(op, Slice) and operands[0].axis is None and op.steps[axis]:
        return None
    is_possible = (
        all(result.fits(type.shape) for type in node.types)
        and all(own.fits(value.shape) for own, value in zip(operands, node.inputs, strict=True))
        and all(_gives_shard(node, result, operands, at) for at in range(len(result.shards)))
    )
    return operands if is_possible else None


def op_for_shard(node: Node, result: Sharding, shard: Shard) -> Op:
    op = node.op
    if isinstance(op, Reshape | Slice):
        return replace(op, shape=result.shape_of(shard, op.shape))
    if isinstance(op, Convolution) and result.axis == 1:
        return replace(op, groups=int(_its_groups(shard, op.groups).share * op.groups))
    return op


def types_for_shard(node: Node, operands: Sequence[Sharding], at: int) -> list[TensorType]:
    pairs = zip(operands, node.input_types, strict=True)
    return [type.with_shape(own.shape_of(own.shards[at], type.shape)) for own, type in pairs]


def _its_groups(shard: Shard, groups: int) -> Shard:
    first, last = math.floor(shard.start * groups), math.ceil(shard.stop * groups)
    return Shard(shard.device, Fraction(first, groups), Fraction(last, groups))


def _gives_shard(node: Node, result: Sharding, operands: Sequence[Sharding], at: int) -> bool:
    """An op that mixes positions along the axis gives all of it, or does not fit its operands."""
    shard = result.shards[at]
    try:
        types = op_for_shard(node, result, shard).infer(types_for_shard(node, operands, at))
    except InvalidIR:
        return False
    return [x.shape for x in types] == [result.shape_of(shard, x.shape) for x in node.types]
