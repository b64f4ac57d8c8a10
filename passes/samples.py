"""Following a batch's samples through a graph, to prove that they never meet."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Builder, Graph, Guard, Input, Node, Value
from layoutc.ir.binding import bound, symbols_in
from layoutc.ir.sizes import is_fixed, symbols_of, usual
from layoutc.ir.types import unrepeated
from layoutc.ops import Concat, Conv, Moments, Recurrence, Reshape, Slice
from layoutc.ops.axes import replace_at


class Mixed(Exception):
    """The message says where and how a sample's results depend on the rest of its batch."""


class Guarded(Mixed):
    """The model takes some batch sizes and not others, so a run cannot be cut into pieces."""


@dataclass(frozen=True)
class BatchPosition:
    """Along the axis, samples take turns with so many rows each."""

    axis: int
    rows: int = 1


Options = dict[Value, set[BatchPosition]]


@dataclass(frozen=True)
class Samples:
    """Where the samples lie in each value that depends on them.

    If `count` is a symbol, what is broadcast to that many counts as samples too, and any other use
    of the symbol as mixing them.
    """

    graph: Graph
    count: int
    places: Mapping[Value, BatchPosition]

    @classmethod
    def follow(cls, graph: Graph, count: int, axes: Mapping[str, int]) -> "Samples":
        """A lone sample fits several axes of a reshape, and later ops tell which is meant."""
        places = {graph.inputs[name]: BatchPosition(axis) for name, axis in axes.items()}
        samples, options = cls(graph, count, places), {x: {own} for x, own in places.items()}
        for node in graph.nodes:
            if any(value in options for value in node.inputs):
                options |= {x: samples._reachable(node, options) for x in node.outputs}
            elif stretched := samples._stretched(node):
                options[node.output] = stretched
        for name, value in graph.outputs.items():
            if value in options:
                options[value] = {x for x in options[value] if samples._fills(value, x)}
                if not options[value]:
                    raise Mixed(f"output {name!r} interleaves the samples")
        for node in reversed(graph.nodes):
            samples._drop_dead_ends(node, options)
        samples._choose(places, options)
        if not is_fixed(count):
            for node in graph.nodes:
                samples._require_no_other_use(node)
        return samples

    def resized(self, count: int) -> Graph:
        """The graph that does the same to each of another number of samples."""
        if not is_fixed(self.count):
            return bound(self.graph, dict.fromkeys(symbols_of(self.count), count))
        builder, new = Builder(), dict[Value, Value]()
        for node in self.graph.nodes:
            builder.sources, op = node.sources, node.op
            inputs = [new[value] for value in node.inputs]
            if place := self.places.get(node.outputs[0]):
                extent = node.types[0].shape[place.axis] // self.count * count
                if isinstance(op, Input | Reshape | Slice):
                    op = replace(op, shape=replace_at(op.shape, place.axis, extent))
                if isinstance(op, Slice):
                    op = replace(op, steps=replace_at(op.steps, place.axis, 1))
                is_broadcast = not isinstance(op, Concat | Recurrence)
                for at, axis in _common(node, place, self.places).items():
                    inputs[at] = _repeated(builder, inputs[at], axis, 1 if is_broadcast else extent)
            new.update(zip(node.outputs, builder.node(op, inputs).outputs, strict=True))
        return builder.finish({name: new[value] for name, value in self.graph.outputs.items()})

    def _choose(self, places: dict[Value, BatchPosition], options: Options) -> None:
        for node in self.graph.nodes:
            if given := {value: {places[value]} for value in node.inputs if value in places}:
                left = self._reachable(node, given)
            elif not (left := self._stretched(node)):
                continue
            if not (left := left.intersection(*(options[x] for x in node.outputs))):
                raise _mixed(node)
            result = node.outputs[0]
            best = min(left, key=lambda x: (not self._fills(result, x), usual(x.rows), x.axis))
            places |= dict.fromkeys(node.outputs, best)

    def _stretched(self, node: Node) -> set[BatchPosition]:
        """Where a broadcast gives each of a symbolic count of samples the same."""
        if is_fixed(self.count) or not isinstance(node.op, Slice):
            return set()
        return {
            BatchPosition(axis, rows)
            for axis, (size, step) in enumerate(zip(node.op.shape, node.op.steps, strict=True))
            if step == 0 and size != 0 and self._is_per_sample(size)
            for rows in (1, size // self.count)
        }

    def _require_no_other_use(self, node: Node) -> None:
        """The count may size the samples' own axis, and scale both sides of a guard."""
        op, place = node.op, self.places.get(node.outputs[0])
        if isinstance(op, Guard):
            if self._counts(op) and not self._is_per_sample(op.left - op.right):
                raise Guarded(f"the model takes only some batch sizes, at which {op.condition}")
            return
        shapes = [value.shape for value in node.outputs]
        if place and all(self._is_per_sample(shape[place.axis]) for shape in shapes):
            shapes = [replace_at(shape, place.axis, 1) for shape in shapes]
        if isinstance(op, Input | Reshape | Slice):
            op = replace(op, shape=())
        if self._counts((op, *shapes)):
            raise Mixed(f"the model computes with the size of its batch, in {_culprit(node)}")

    def _counts(self, item: object) -> bool:
        return not set(symbols_of(self.count)).isdisjoint(symbols_in(item))

    def _is_per_sample(self, size: int) -> bool:
        """Whether it is the count times what does not depend on the count."""
        each = size // self.count
        return each * self.count == size and not self._counts(each)

    def _reachable(self, node: Node, options: Options) -> set[BatchPosition]:
        """The places in a node's results that all of its inputs lead to."""
        found = set.intersection(
            *(
                {after for place in options[value] for after in self._moves(node, at, place)}
                for at, value in enumerate(node.inputs)
                if value in options
            )
        )
        if not found:
            raise _mixed(node)
        alike = {
            place
            for place in found
            if all(
                _is_uniform(node.inputs[at], a) for at, a in _common(node, place, options).items()
            )
        }
        if not alike:
            raise _mixed(node, "treats each place along it differently")
        return alike

    def _drop_dead_ends(self, node: Node, options: Options) -> None:
        for at, value in enumerate(node.inputs):
            if value in options:
                wanted = set.intersection(*(options[x] for x in node.outputs))
                options[value] = {x for x in options[value] if wanted & self._moves(node, at, x)}
                if not options[value]:
                    raise _mixed(node)

    def _moves(self, node: Node, at: int, before: BatchPosition) -> set[BatchPosition]:
        """Where samples may go from this place in one of a node's inputs."""
        given, shape = node.inputs[at].shape, node.types[0].shape
        if not isinstance(node.op, Reshape):
            axis = node.op.carried_axes(node.input_types)[at].get(before.axis)
            if axis is None or shape[axis] != given[before.axis]:
                return set()
            return {BatchPosition(axis, before.rows)}
        stride = before.rows * math.prod(given[before.axis + 1 :])
        outer = math.prod(given[: before.axis]) if self._fills(node.inputs[at], before) else None
        found = set()
        for axis, size in enumerate(shape):
            inner = math.prod(shape[axis + 1 :])
            rows = stride // inner if inner != 0 else stride
            # Only a guard may make the inner sizes equal, and then the outer ones tell.
            if not is_fixed(stride, inner) and math.prod(shape[:axis]) == outer:
                rows = size // self.count if self._is_per_sample(size) else 0
            elif inner != 0 and rows * inner != stride:
                continue
            if rows != 0 and not self._counts(rows) and size % (rows * self.count) == 0:
                found.add(BatchPosition(axis, rows))
        return found

    def _fills(self, value: Value, place: BatchPosition) -> bool:
        """Whether the samples have the axis to themselves."""
        return value.shape[place.axis] == self.count * place.rows


def _common(node: Node, place: BatchPosition, followed: Container[Value]) -> dict[int, int]:
    """The inputs that all samples share, and their axes that line up with the samples."""
    return {
        at: axis
        for at, carried in enumerate(node.op.carried_axes(node.input_types))
        for axis, result in carried.items()
        if result == place.axis and node.inputs[at] not in followed
    }


def _is_uniform(value: Value, axis: int) -> bool:
    if value.shape[axis] == 1 or value.constant is None:
        return value.shape[axis] == 1
    array = unrepeated(value.constant)
    return bool(np.all(array == array.take([0], axis)))


def _repeated(builder: Builder, value: Value, axis: int, extent: int) -> Value:
    if value.shape[axis] == extent:
        return value
    rank, shape = value.type.rank, replace_at(value.shape, axis, extent)
    return builder.add(Slice((0,) * rank, replace_at((1,) * rank, axis, 0), shape), value)


def _mixed(node: Node, how: str = "works across it") -> Mixed:
    match node.op:
        case Moments() | Conv(statistics=True):
            how = "takes statistics over the batch"
        case Reshape():
            how = "reshapes it away"
        case Recurrence():
            how = "steps through it as time"
    return Mixed(f"the model mixes samples along its first dimension: {_culprit(node)} {how}")


def _culprit(node: Node) -> str:
    return f"layer {node.sources[0]!r}" if node.sources else f"a {node.op.mnemonic}"
