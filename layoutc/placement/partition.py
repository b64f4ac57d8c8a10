"""Rewriting a graph so that each shard of a node is a node, with transfers between devices.

The result is an ordinary graph. So its gradient sums what replicas of a weight learn, and sends
each part of a gathered tensor's gradient back, by the rules for Slice, Concat and Transfer.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from layoutc.data.devices import CPU
from layoutc.ir import Arg, Builder, Constant, Formula, Graph, Input, Node, Op, Value, call
from layoutc.ops import Concat, Elementwise, Moments, Reduce, Slice, Transfer
from layoutc.ops.axes import replace_at
from layoutc.placement.assignment import NodePlacement
from layoutc.placement.sharding import Shard, Sharding, op_for_shard, operand_shardings

CALLER = "caller"  # in place of a device, for the inputs and outputs of a run

_COMBINING = {"sum": "add", "mean": "add", "max": "max", "min": "min"}


@dataclass(frozen=True)
class Sharded:
    """A value of the old graph, as a new value for each shard."""

    sharding: Sharding
    parts: Sequence[Value]


def part_names(name: str, sharding: Sharding) -> list[str]:
    """Those under which the shards of a piece of state are stored."""
    count = len(sharding.shards)
    return [name] if count == 1 else [f"{name} (part {at + 1} of {count})" for at in range(count)]


def reduces_shards(node: Node, operand: Sharding) -> bool:
    """Whether each device reduces its own shard, and only the results travel."""
    op = node.op
    if isinstance(op, Moments) or (isinstance(op, Reduce) and op.kind in _COMBINING):
        return operand.axis in op.axes and node.types[0].dtype.is_float
    return False


class Partitioner:
    """A piece of `state` is stored as its first reader shards it, which is entered in `stored`."""

    def __init__(
        self,
        placements: Mapping[Node, NodePlacement],
        state: Collection[str],
        stored: dict[str, Sharding],
    ) -> None:
        self._placements, self._state, self._stored = placements, state, stored
        self._builder = Builder()
        self._held: dict[Value, Sharded] = {}
        self._prepared: dict[tuple[Value, Sharding], Sequence[Value]] = {}
        self._nodes: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}

    def partitioned(self, graph: Graph) -> Graph:
        for name, value in graph.inputs.items():
            if name not in self._state:
                given = self._add(value.node.op)
                self._held[value] = Sharded(Sharding.whole(CALLER), [given])
        for node, placement in self._placements.items():
            self._builder.sources, sharding = node.sources, placement.sharding
            results = self._reduced(node, sharding) or self._computed(node, sharding)
            for value, parts in zip(node.outputs, results, strict=True):
                self._held[value] = Sharded(sharding, parts)
        outputs: dict[str, Value] = {}
        for name, value in graph.outputs.items():
            outputs |= self._output(name, value)
        return self._builder.finish(outputs).pruned()

    def _output(self, name: str, value: Value) -> dict[str, Value]:
        """State goes to where it is stored. Other results are whole, on their device or the CPU."""
        self._builder.sources, sharding = value.node.sources, Sharding.whole(CPU)
        held = self._held.get(value)
        if held and held.sharding.axis is None and CALLER not in held.sharding.devices:
            sharding = held.sharding
        if name in self._state:
            sharding = self._stored.setdefault(name, sharding)
        return dict(zip(part_names(name, sharding), self._parts(value, sharding), strict=True))

    def _computed(self, node: Node, sharding: Sharding) -> list[Sequence[Value]]:
        """For each of its results, the parts."""
        needs = operand_shardings(node, sharding)
        assert needs is not None
        operands = list(map(self._parts, node.inputs, needs))
        self._builder.sources = node.sources
        results = (
            self._node(op_for_shard(node, sharding, shard), *(parts[at] for parts in operands))
            for at, shard in enumerate(sharding.shards)
        )
        return list(zip(*results, strict=True))

    def _parts(self, value: Value, wanted: Sharding) -> Sequence[Value]:
        node = value.node
        if isinstance(node.op, Input) and value not in self._held:
            self._held[value] = self._state_input(node.op, wanted)
        if held := self._held.get(value):
            return [self._gathered(held, wanted.axis, shard) for shard in wanted.shards]
        if (value, wanted) not in self._prepared:
            reader = self._builder.sources
            self._prepared[value, wanted] = self._computed_where_needed(value, wanted)
            self._builder.sources = reader
        return self._prepared[value, wanted]

    def _computed_where_needed(self, value: Value, wanted: Sharding) -> Sequence[Value]:
        node = value.node
        if isinstance(node.op, Constant):
            return [self._constant(node.op, wanted.axis, shard) for shard in wanted.shards]
        if operand_shardings(node, wanted) is not None:
            return self._computed(node, wanted)[value.index]
        wholes = self._parts(value, Sharding.whole(*wanted.devices))
        return list(map(partial(self._sliced, wanted.axis), wholes, wanted.shards))

    def _constant(self, op: Constant, axis: int | None, shard: Shard) -> Value:
        if axis is None:
            return self._add(op)
        return self._builder.constant(op.array[shard.index(op.array.shape, axis)])

    def _state_input(self, op: Input, wanted: Sharding) -> Sharded:
        first = wanted if wanted.is_partition else Sharding.whole(wanted.devices[0])
        sharding = self._stored.setdefault(op.name, first)
        parts = [
            self._add(Input(name, op.dtype, sharding.shape_of(shard, op.shape)))
            for name, shard in zip(part_names(op.name, sharding), sharding.shards, strict=True)
        ]
        return Sharded(sharding, parts)

    def _gathered(self, held: Sharded, axis: int | None, wanted: Shard) -> Value:
        """One shard, from the devices that have any of it. Each cuts out its part, and sends it."""
        pieces = [
            self._moved(piece, device, wanted.device)
            for device, piece in self._overlaps(held, axis, wanted)
        ]
        if len(pieces) == 1:
            return pieces[0]
        assert held.sharding.axis is not None
        return self._add(Concat(held.sharding.axis), *pieces)

    def _overlaps(
        self, held: Sharded, axis: int | None, wanted: Shard
    ) -> Iterator[tuple[str, Value]]:
        for own, part in zip(held.sharding.shards, held.parts, strict=True):
            start, stop = max(own.start, wanted.start), min(own.stop, wanted.stop)
            if axis is None or axis != held.sharding.axis:
                yield own.device, self._sliced(axis, part, wanted)
            elif start < stop:
                ends = ((end - own.start) / own.share for end in (start, stop))
                yield own.device, self._sliced(axis, part, Shard(own.device, *ends))

    def _reduced(self, node: Node, sharding: Sharding) -> list[Sequence[Value]] | None:
        held = self._held.get(node.inputs[0]) if node.inputs else None
        if not held or sharding.axis is not None or not reduces_shards(node, held.sharding):
            return None
        (device,), shards = sharding.devices, held.sharding.shards
        partials = [
            [self._moved(x, shard.device, device) for x in self._node(node.op, part)]
            for shard, part in zip(shards, held.parts, strict=True)
        ]
        firsts, *seconds = zip(*partials, strict=True)
        if isinstance(node.op, Reduce) and node.op.kind != "mean":
            combined = Elementwise(call(_COMBINING[node.op.kind], Arg(0), Arg(1)))
            return [[reduce(partial(self._add, combined), firsts)]]
        averaging = Elementwise(_weighted([float(shard.share) for shard in shards]))
        mean = self._add(averaging, *firsts)
        if not seconds:
            return [[mean]]
        about_mean = Elementwise(Arg(0) + (Arg(1) - Arg(2)) * (Arg(1) - Arg(2)))
        squares = (self._add(about_mean, variance, own, mean) for own, variance in partials)
        return [[mean], [self._add(averaging, *squares)]]

    def _sliced(self, axis: int | None, value: Value, shard: Shard) -> Value:
        if axis is None or shard.share == 1:
            return value
        rank, span = value.type.rank, shard.span(value.shape[axis])
        starts = replace_at((0,) * rank, axis, span.start)
        shape = replace_at(value.shape, axis, len(span))
        return self._add(Slice(starts, (1,) * rank, shape), value)

    def _moved(self, value: Value, source: str, target: str) -> Value:
        return value if source == target else self._add(Transfer(source, target), value)

    def _add(self, op: Op, *inputs: Value) -> Value:
        (result,) = self._node(op, *inputs)
        return result

    def _node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        """Once for the same inputs, so that a tensor goes to each device once."""
        if (op, inputs) not in self._nodes:
            self._nodes[op, inputs] = self._builder.node(op, inputs).outputs
        return self._nodes[op, inputs]


def _weighted(shares: Sequence[float]) -> Formula:
    first, *rest = (Arg(at) * share for at, share in enumerate(shares))
    return sum(rest, first)
