"""Sequences and optionals, which exist only while a model is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from layoutc.building.limits import MAX_NODES
from layoutc.building.network import Network
from layoutc.frontends.onnx.layer import axis_of
from layoutc.ir import InvalidIR, Value, require
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Concat

_ONLY_APPEND = "a loop that lengthens a sequence may only append to it"


@dataclass(frozen=True)
class Stack:
    """Elements of one shape, along the first axis of a tensor. Their number may be a size."""

    tensor: Value


@dataclass(frozen=True)
class Ragged:
    """Elements that differ in size along an axis, and that are already joined along it."""

    tensor: Value
    axis: int


Part = Value | Stack | Ragged


@dataclass(frozen=True)
class ValueSequence:
    """Single elements and runs of them, in order.

    In the body of a run-time loop that appends to it, it `has_earlier` elements out of reach.
    """

    parts: tuple[Part, ...] = ()
    has_earlier: bool = False

    @property
    def length(self) -> int:
        return sum(x.tensor.shape[0] if isinstance(x, Stack) else 1 for x in self._whole())

    def elements(self, net: Network) -> list[Value]:
        length = self.length
        require(is_fixed(length), f"a sequence has {length} elements, which the run decides")
        require(length <= MAX_NODES, f"a sequence has over {MAX_NODES:,} elements")
        return [x for part in self._whole() for x in _unstacked(net, part)]

    def stacks(self, net: Network) -> list[Value]:
        """Each part with a first axis that counts its elements."""
        return [
            x.tensor if isinstance(x, Stack) else net.reshape(x, (1, *x.shape))
            for x in self._whole()
        ]

    def joinable(self, net: Network, axis: int, is_new: bool = False) -> list[Value]:
        """Each part with its elements concatenated along an axis, or stacked along a new one."""
        require(not self.has_earlier, _ONLY_APPEND)
        return [_concatenated(net, part, axis, is_new) for part in self.parts]

    def _whole(self) -> Sequence[Value | Stack]:
        require(not self.has_earlier, _ONLY_APPEND)
        whole = [part for part in self.parts if not isinstance(part, Ragged)]
        problem = "the elements that a loop appends vary in size, so they can only be concatenated"
        require(len(whole) == len(self.parts), problem)
        return whole


Held = Value | ValueSequence | None  # None is also an empty optional, and a full one its content


def joined(net: Network, values: Sequence[Value], axis: int) -> Value:
    require(values, "the sequence is empty")
    return values[0] if len(values) == 1 else net.add(Concat(axis), *values)


def element_at(net: Network, stack: Value, position: int, axis: int = 0) -> Value:
    shape = (*stack.shape[:axis], *stack.shape[axis + 1 :])
    return net.reshape(net.narrow(stack, axis, position, 1), shape)


def moved(net: Network, data: Value, source: int, destination: int) -> Value:
    """`numpy.moveaxis`."""
    order = [axis for axis in range(data.type.rank) if axis != source]
    order.insert(destination, source)
    return data if source == destination else net.transpose(data, order)


def outline(held: Held) -> object:
    """What must agree where two ways lead to one value."""
    if isinstance(held, ValueSequence):
        return held.has_earlier, [(type(x), isinstance(x, Ragged) and x.axis) for x in held.parts]
    return type(held)


def flattened(items: Sequence[Held]) -> list[Value]:
    tensors: list[Value] = []
    for held in items:
        parts = held.parts if isinstance(held, ValueSequence) else [held] if held else []
        tensors += [part if isinstance(part, Value) else part.tensor for part in parts]
    return tensors


def refilled(items: Sequence[Held], tensors: Sequence[Value]) -> list[Held]:
    """The inverse of `flattened`: items of the same outline, which hold these tensors."""
    rest = iter(tensors)

    def like(held: Held) -> Held:
        if isinstance(held, ValueSequence):
            parts = (
                next(rest) if isinstance(x, Value) else replace(x, tensor=next(rest))
                for x in held.parts
            )
            return ValueSequence(tuple(parts), held.has_earlier)
        return held and next(rest)

    return list(map(like, items))


def described(held: Held) -> str:
    if isinstance(held, ValueSequence):
        return f"a sequence of ({', '.join(str(x.type) for x in flattened([held]))})"
    return str(held.type) if held else "an empty optional"


def require_tensor(name: str, held: Held) -> Value | None:
    if isinstance(held, ValueSequence):
        raise InvalidIR(f"{name!r} is a sequence, where only a tensor can be")
    return held


def _concatenated(net: Network, part: Part, axis: int, is_new: bool) -> Value:
    tensor, is_stack = part if isinstance(part, Value) else part.tensor, isinstance(part, Stack)
    count, *shape = tensor.shape if is_stack else (1, *tensor.shape)
    axis = axis_of(axis, len(shape) + is_new)
    if isinstance(part, Ragged):
        problem = f"the elements that a loop appends vary in size along axis {part.axis}"
        require(not is_new and axis == part.axis, problem)
    shape[axis : axis + (not is_new)] = [count if is_new else count * shape[axis]]
    return net.reshape(moved(net, tensor, 0, axis) if is_stack else tensor, shape)


def _unstacked(net: Network, part: Value | Stack) -> Iterator[Value]:
    if isinstance(part, Stack):
        yield from (element_at(net, part.tensor, at) for at in range(part.tensor.shape[0]))
    else:
        yield part
