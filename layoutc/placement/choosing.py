"""Choosing each layer's split, as an integer program in which a transfer is a conversion."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from layoutc.data.devices import CPU
from layoutc.data.layer_split import LayerSplit
from layoutc.ir import Graph, Node, Value
from layoutc.passes.selection.integer_program import IntegerProgram
from layoutc.placement.assignment import Assignment, SplitOf, is_heavy
from layoutc.placement.costs import CostModel
from layoutc.placement.partition import CALLER, reduces_shards
from layoutc.placement.sharding import Sharding, operand_shardings

_WAKING_SECONDS = 1e-6  # for each device of a layer, so that of equal splits the plainest wins
_MICROSECONDS = 1e6  # the solver's tolerances suit costs near 1 and above


def chosen_splits(
    graph: Graph, pinned: SplitOf, devices: Sequence[str], model: CostModel
) -> dict[str, LayerSplit]:
    """For the layers that read weights and are not `pinned`. The others follow them."""
    options = list(dict.fromkeys(_options(graph, devices, model)))
    cheapest = SplitProblem(graph, pinned, options, model).solved()
    return {layer: split for layer, split in cheapest.items() if layer}


class SplitProblem:
    """The seconds of each layer under each split, and of the copies between any two.

    A layer's are also those of the nodes that follow it. Every split places the same nodes.
    """

    def __init__(
        self, graph: Graph, pinned: SplitOf, options: Sequence[LayerSplit], model: CostModel
    ) -> None:
        def uniform(split: LayerSplit, node: Node) -> LayerSplit | None:
            return pinned(node) or (split if is_heavy(node) else None)

        self._model = model
        self._assignments = {
            x: Assignment(graph, partial(uniform, x), model.state) for x in options
        }
        self._leaders = _leaders(graph, self._assignments[options[0]], pinned)
        self._within = defaultdict[str, dict[LayerSplit, float]](
            lambda: {split: _WAKING_SECONDS * len(split.shares) for split in options}
        )
        self._between = defaultdict[tuple[str, str], dict[tuple[LayerSplit, LayerSplit], float]](
            lambda: defaultdict(float)
        )
        for split, assignment in self._assignments.items():
            for node, placement in assignment.placements.items():
                self._add_node(split, node, placement.sharding)
            for value in graph.outputs.values():
                if placed := assignment.placements.get(value.node):
                    seconds = model.copying(value, placed.sharding, Sharding.whole(CALLER))
                    self._within[self._leaders[value.node]][split] += seconds

    def solved(self) -> dict[str, LayerSplit]:
        """Flow variables tie the split that a reader has to the one that its producer has."""
        if not self._within:
            return {}
        program = IntegerProgram()
        picks = {
            layer: {k: program.variable(x * _MICROSECONDS, binary=True) for k, x in costs.items()}
            for layer, costs in self._within.items()
        }
        for own in picks.values():
            program.exactly_one(list(own.values()))
        for layers, costs in self._between.items():
            flows = {pair: program.variable(x * _MICROSECONDS) for pair, x in costs.items()}
            for side, layer in enumerate(layers):
                for split, pick in picks[layer].items():
                    program.equal_sums((flows[x] for x in flows if x[side] == split), [pick])
        first = next(iter(self._assignments))
        chosen, _ = program.solve([own[first] for own in picks.values()])
        return {layer: x for layer, own in picks.items() for x in own if own[x] in chosen}

    def _add_node(self, split: LayerSplit, node: Node, sharding: Sharding) -> None:
        within, needs = self._within[self._leaders[node]], operand_shardings(node, sharding)
        assert needs is not None
        within[split] += self._model.computing(node, sharding)
        for value, needed in zip(node.inputs, needs, strict=True):
            if value.node in self._assignments[split].placements:
                self._add_copies(split, node, value, needed)
            else:
                within[split] += self._model.feeding(value, needed)

    def _add_copies(self, split: LayerSplit, node: Node, value: Value, needed: Sharding) -> None:
        """Of one operand. If another layer produces it, for each split that that may have."""

        def seconds_from(before: LayerSplit) -> float:
            given = self._assignments[before].placements[value.node].sharding
            moved = node.outputs[0] if reduces_shards(node, given) else value
            return self._model.copying(moved, given, needed)

        producer, reader = self._leaders[value.node], self._leaders[node]
        if producer == reader:
            self._within[reader][split] += seconds_from(split)
        else:
            for before in self._assignments:
                self._between[producer, reader][before, split] += seconds_from(before)


def _options(graph: Graph, devices: Sequence[str], model: CostModel) -> Iterator[LayerSplit]:
    gpus = [device for device in devices if device != CPU]
    if gpus:
        yield LayerSplit.of("batch", {gpus[0]: 1})
    if CPU in devices:
        yield LayerSplit.of("batch", {CPU: 1})
    if gpus:
        yield LayerSplit.of("batch", dict.fromkeys(gpus, 1 / len(gpus)))
        yield LayerSplit.of("depth", dict.fromkeys(gpus, 1 / len(gpus)))
    if gpus and CPU in devices and (heavy := list(filter(is_heavy, graph.nodes))):
        on_cpu = sum(model.computing(node, Sharding.whole(CPU)) for node in heavy)
        on_gpu = sum(model.computing(node, Sharding.whole(gpus[0])) for node in heavy)
        yield LayerSplit.of("batch", dict.fromkeys(gpus, 1 / (len(gpus) + on_gpu / on_cpu)))


def _leaders(graph: Graph, assignment: Assignment, pinned: SplitOf) -> dict[Node, str]:
    """For each node, the layer whose split it is under, or "" if it comes before any."""
    leaders: dict[Node, str] = {}
    for node in graph.nodes:
        if node.sources and (is_heavy(node) or pinned(node)):
            leaders[node] = node.sources[0]
        elif leading := assignment.leading_input(node):
            leaders[node] = leaders[leading.node]
        else:
            leaders[node] = ""
    return leaders
