"""Choosing each layer's split, as an integer program in which a transfer is a conversion.

A layer takes the time of its slowest shard, by the costs of that device's own kernels. A tensor
that a reader needs in another sharding costs the time of the copies.
"""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from layoutc.codegen import Target
from layoutc.data.devices import CPU
from layoutc.data.layer_split import LayerSplit
from layoutc.ir import Builder, Graph, Input, Node, Value
from layoutc.passes.selection import Choices
from layoutc.passes.selection.integer_program import IntegerProgram
from layoutc.placement.assignment import Assignment, SplitOf, is_heavy
from layoutc.placement.partition import CALLER, reduces_shards
from layoutc.placement.sharding import Sharding, op_for_shard, operand_shardings, types_for_shard

_CPU_HERTZ, _GPU_HERTZ = 3e9, 1.4e9
_LINK_BYTES_PER_SECOND, _COPY_SECONDS = 12e9, 2e-5  # PCIe, from pageable memory
_WAKING_SECONDS = 1e-6  # for each device of a layer, so that of equal splits the plainest wins
_IMPOSSIBLE = 1e6  # seconds, for a node that a device has no kernel for
_MICROSECONDS = 1e6  # the solver's tolerances suit costs near 1 and above


@dataclass(frozen=True)
class CostModel:
    """Estimated seconds. In training, a gradient takes twice the work and the same copies again."""

    cpu: Target
    gpu: Target
    state: Collection[str] = ()  # the weights, if it trains
    threads: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))

    def computing(self, node: Node, sharding: Sharding) -> float:
        operands = operand_shardings(node, sharding)
        assert operands is not None
        busy = defaultdict[str, float](float)
        for at, shard in enumerate(sharding.shards):
            builder = Builder()
            inputs = [
                builder.input(str(position), type.shape, type.dtype)
                if value.constant is None
                else builder.constant(value.constant[tuple(map(slice, type.shape))])
                for position, (value, type) in enumerate(
                    zip(node.inputs, types_for_shard(node, operands, at), strict=True)
                )
            ]
            part = builder.node(op_for_shard(node, sharding, shard), inputs)
            busy[shard.device] += self._seconds(part, shard.device)
        return max(busy.values()) * (3 if self.state else 1)

    def copying(self, value: Value, given: Sharding, needed: Sharding) -> float:
        """Each device sends one copy after another."""
        sending = defaultdict[str, float](float)
        for source, target in itertools.product(given.shards, dict.fromkeys(needed.shards)):
            share = source.share * target.share
            if given.axis is not None and given.axis == needed.axis:
                share = min(source.stop, target.stop) - max(source.start, target.start)
            is_on_host = {source.device, target.device} <= {CPU, CALLER}
            if share > 0 and source.device != target.device and not is_on_host:
                nbytes = float(share) * value.type.nbytes
                sending[source.device] += _COPY_SECONDS + nbytes / _LINK_BYTES_PER_SECOND
        return max(sending.values(), default=0) * (2 if self.state else 1)

    def feeding(self, value: Value, needed: Sharding) -> float:
        """For what is prepared from the caller's inputs or from weights. Constants are in place."""
        names = set(_inputs_behind(value))
        if names - set(self.state):
            return self.copying(value, Sharding.whole(CALLER), needed) if value.type.size > 1 else 0
        if not names or needed.is_partition:
            return 0
        return self.copying(value, Sharding.whole(needed.devices[0]), needed)

    def _seconds(self, node: Node, device: str) -> float:
        target, hertz = (
            (self.cpu, _CPU_HERTZ * self.threads) if device == CPU else (self.gpu, _GPU_HERTZ)
        )
        costs = [x.cost for x in target.kernels.candidates(node, Choices()) if not x.needs_pin]
        return min(costs) / hertz if costs else _IMPOSSIBLE


def chosen_splits(
    graph: Graph, pinned: SplitOf, devices: Sequence[str], model: CostModel
) -> dict[str, LayerSplit]:
    """For the layers that read weights and are not `pinned`. The others follow them."""

    def uniform(split: LayerSplit, node: Node) -> LayerSplit | None:
        return pinned(node) or (split if is_heavy(node) else None)

    options = list(dict.fromkeys(_options(graph, devices, model)))
    assignments = [Assignment(graph, partial(uniform, x), model.state) for x in options]
    leaders = _leaders(graph, assignments[0], pinned)
    own = defaultdict[str, list[float]](lambda: [_WAKING_SECONDS * len(x.shares) for x in options])
    between = defaultdict[tuple[str, str], Counter[tuple[int, int]]](Counter)
    for at, assignment in enumerate(assignments):
        for node, placement in assignment.placements.items():
            leader, sharding = leaders[node], placement.sharding
            own[leader][at] += model.computing(node, sharding)
            for value, needed in zip(
                node.inputs, operand_shardings(node, sharding) or (), strict=True
            ):
                if value.node not in assignment.placements:
                    own[leader][at] += model.feeding(value, needed)
                    continue
                for before, other in enumerate(assignments):
                    given = other.placements.get(value.node, placement).sharding
                    moved = node.outputs[0] if reduces_shards(node, given) else value
                    seconds = model.copying(moved, given, needed)
                    if leaders[value.node] != leader:
                        between[leaders[value.node], leader][before, at] += round(
                            seconds * _MICROSECONDS
                        )
                    elif before == at:
                        own[leader][at] += seconds
        for value in graph.outputs.values():
            if returned := assignment.placements.get(value.node):
                seconds = model.copying(value, returned.sharding, Sharding.whole(CALLER))
                own[leaders[value.node]][at] += seconds
    picks = _cheapest(own, between)
    return {layer: options[at] for layer, at in picks.items() if layer}


def _options(graph: Graph, devices: Sequence[str], model: CostModel) -> Iterator[LayerSplit]:
    gpus = [device for device in devices if device != CPU]
    for device in (*gpus[:1], *[CPU] * (CPU in devices)):
        yield LayerSplit.of("batch", {device: 1})
    if gpus:
        yield LayerSplit.of("batch", dict.fromkeys(gpus, 1 / len(gpus)))
        yield LayerSplit.of("depth", dict.fromkeys(gpus, 1 / len(gpus)))
    if gpus and CPU in devices and (heavy := list(filter(is_heavy, graph.nodes))):
        cpu, gpu = (
            sum(model.computing(x, Sharding.whole(kind)) for x in heavy) for kind in (CPU, gpus[0])
        )
        yield LayerSplit.of("batch", dict.fromkeys(gpus, 1 / (len(gpus) + gpu / cpu)))


def _leaders(graph: Graph, assignment: Assignment, pinned: SplitOf) -> dict[Node, str]:
    """For each node, the layer whose split it is under."""
    leaders: dict[Node, str] = {}
    for node in graph.nodes:
        leading = assignment.leading_input(node)
        leads = node.sources and (is_heavy(node) or pinned(node))
        leaders[node] = node.sources[0] if leads else leaders[leading.node] if leading else ""
    return leaders


def _cheapest(
    own: Mapping[str, Sequence[float]],
    between: Mapping[tuple[str, str], Mapping[tuple[int, int], int]],
) -> dict[str, int]:
    """Flow variables tie the split that a reader has to the one that its producer has."""
    if not own:
        return {}
    program = IntegerProgram()
    picks = {
        layer: [program.variable(seconds * _MICROSECONDS, binary=True) for seconds in costs]
        for layer, costs in own.items()
    }
    for variables in picks.values():
        program.exactly_one(variables)
    for layers, costs in between.items():
        flows = {pair: program.variable(cost) for pair, cost in costs.items()}
        for side, layer in enumerate(layers):
            for at, pick in enumerate(picks[layer]):
                program.equal_sums((x for pair, x in flows.items() if pair[side] == at), [pick])
    chosen, _ = program.solve([variables[0] for variables in picks.values()])
    return {
        layer: variables.index(*chosen.intersection(variables))
        for layer, variables in picks.items()
    }


def _inputs_behind(value: Value) -> Iterator[str]:
    pending, seen = [value.node], {value.node}
    while pending:
        if isinstance(op := (node := pending.pop()).op, Input):
            yield op.name
        pending += (new := {x.node for x in node.inputs} - seen)
        seen |= new
