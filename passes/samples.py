"""Following a batch's samples through a graph, to prove that they never meet."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Builder, Graph, Input, Node, Value
from layoutc.ops import Concat, Conv, Moments, Recurrence, Reshape, Slice
from layoutc.ops.axes import replace_at


class Mixed(Exception):
    """The message says where and how a sample's results depend on the rest of its batch."""


@dataclass(frozen=True)
class Place:
    """Along the axis, samples take turns with so many rows each."""

    axis: int
    rows: int = 1


@dataclass(frozen=True)
class Samples:
    """Where the samples lie in each value that depends on them."""

    graph: Graph
    count: int
    places: Mapping[Value, Place]

    @classmethod
    def follow(cls, graph: Graph, count: int, axes: Mapping[str, int]) -> "Samples":
        places = {graph.inputs[name]: Place(axis) for name, axis in axes.items()}
        samples = cls(graph, count, places)
        for node in graph.nodes:
            if any(value in places for value in node.inputs):
                places |= dict.fromkeys(node.outputs, samples._after(node))
        for name, value in graph.outputs.items():
            if (place := places.get(value)) and value.shape[place.axis] != count * place.rows:
                raise Mixed(f"output {name!r} interleaves the samples")
        return samples

    def resized(self, count: int) -> Graph:
        """The graph that does the same to each of another number of samples."""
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
                for at, axis in self._common(node, place).items():
                    inputs[at] = _repeated(builder, inputs[at], axis, 1 if is_broadcast else extent)
            new.update(zip(node.outputs, builder.node(op, inputs).outputs, strict=True))
        return builder.finish({name: new[value] for name, value in self.graph.outputs.items()})

    def _after(self, node: Node) -> Place:
        if isinstance(node.op, Reshape):
            return self._reshaped(node)
        found = set()
        for value, carried in zip(node.inputs, node.op.carried_axes(node.input_types), strict=True):
            if place := self.places.get(value):
                axis = carried.get(place.axis)
                if axis is None or node.types[0].shape[axis] != value.shape[place.axis]:
                    raise _mixed(node)
                found.add(Place(axis, place.rows))
        place, *others = found
        if others:
            raise _mixed(node)
        for at, axis in self._common(node, place).items():
            if not _is_uniform(node.inputs[at], axis):
                raise _mixed(node, "treats each place along it differently")
        return place

    def _reshaped(self, node: Node) -> Place:
        (data,), shape = node.inputs, node.output.shape
        before = self.places[data]
        stride = before.rows * math.prod(data.shape[before.axis + 1 :])
        splits = (divmod(stride, math.prod(shape[axis + 1 :]) or 1) for axis in range(len(shape)))
        fitting = [
            Place(axis, rows)
            for axis, (rows, rest) in enumerate(splits)
            if rows and not rest and shape[axis] % (rows * self.count) == 0
        ]
        if not fitting:
            raise _mixed(node, "reshapes it away")
        # One sample fits several axes, and is taken to have one of its own.
        return min(fitting, key=lambda x: (shape[x.axis] != x.rows * self.count, x.rows))

    def _common(self, node: Node, place: Place) -> dict[int, int]:
        """The inputs that all samples share, and their axes that line up with the samples."""
        return {
            at: axis
            for at, carried in enumerate(node.op.carried_axes(node.input_types))
            for axis, result in carried.items()
            if result == place.axis and node.inputs[at] not in self.places
        }


def _is_uniform(value: Value, axis: int) -> bool:
    if value.shape[axis] == 1 or value.constant is None:
        return value.shape[axis] == 1
    return bool(np.all(value.constant == value.constant.take([0], axis)))


def _repeated(builder: Builder, value: Value, axis: int, extent: int) -> Value:
    if value.shape[axis] == extent:
        return value
    rank, shape = value.type.rank, replace_at(value.shape, axis, extent)
    return builder.add(Slice((0,) * rank, replace_at((1,) * rank, axis, 0), shape), value)


def _mixed(node: Node, how: str = "works across it") -> Mixed:
    match node.op:
        case Moments() | Conv(statistics=True):
            how = "takes statistics over the batch"
        case Recurrence():
            how = "steps through it as time"
    culprit = f"layer {node.sources[0]!r}" if node.sources else f"a {node.op.mnemonic}"
    return Mixed(f"the model mixes samples along its first dimension: {culprit} {how}")
