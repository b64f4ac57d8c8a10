import itertools
import random
from collections import Counter

import pytest

import layoutc
from layoutc.codegen.cpu import cpu_target, machine_named
from layoutc.ir import Algorithm, Arg, Builder, Layout, interpret, to_text, verify
from layoutc.ops import Dimshuffle, Elementwise
from layoutc.passes import Select
from layoutc.passes.selection import Candidate
from tests.networks.small import odd_network
from tests.support import assert_matches, random_inputs

LAYOUTS = [Layout.parse(name) for name in ("NCHW", "NHWC", "CHWN")]


class RandomTarget:
    def __init__(self, rng, graph):
        self.conversions = {pair: rng.randint(1, 40) for pair in itertools.permutations(LAYOUTS, 2)}
        self.offers = {
            node: [self._candidate(rng, node) for _ in range(rng.randint(2, 4))]
            for node in graph.nodes
            if node.inputs
        }

    def _candidate(self, rng, node):
        cost, (result, *inputs) = rng.randint(1, 40), rng.choices(LAYOUTS, k=1 + len(node.inputs))
        return Candidate(Algorithm("any", (("cost", cost),)), tuple(inputs), (result,), cost)

    def candidates(self, node, choices):
        return self.offers[node]

    def conversion(self, source, layout):
        cost = self.conversions[source.layout, layout]
        return Candidate(Algorithm("convert", (("cost", cost),)), (source.layout,), (layout,), cost)


def random_graph(rng):
    builder = Builder()
    values = [builder.input("x", (2, 3, 4, 5))]
    for _ in range(6):
        inputs = rng.choices(values[-3:], k=rng.randint(1, 2))
        values.append(builder.add(Elementwise(Arg(0) + Arg(len(inputs) - 1)), *inputs))
    read = {value for other in values for value in other.node.inputs}
    returned = [value for value in values[1:] if value not in read or rng.random() < 0.2]
    return builder.finish({f"y{at}": value for at, value in enumerate(returned)})


def cost_of(graph):
    """Counted from the nodes that really stand in the graph, conversions among them."""
    return sum(dict(node.algorithm.parameters)["cost"] for node in graph.nodes if node.algorithm)


def brute_force(graph, target):
    def cost(plan):
        given = {node.output: plan[node].outputs[0] for node in plan}
        given[graph.inputs["x"]] = LAYOUTS[0]
        needs = {(value, LAYOUTS[0]) for value in graph.outputs.values()}
        needs |= {
            pair for node in plan for pair in zip(node.inputs, plan[node].inputs, strict=True)
        }
        conversions = (target.conversions.get((given[value], need), 0) for value, need in needs)
        return sum(candidate.cost for candidate in plan.values()) + sum(conversions)

    picks = itertools.product(*target.offers.values())
    return min(cost(dict(zip(target.offers, pick, strict=True))) for pick in picks)


def test_selection_equals_brute_force():
    seen = Counter()
    for seed in range(100):
        rng = random.Random(seed)
        graph = random_graph(rng)
        target = RandomTarget(rng, graph)
        selected = Select(target)(graph)
        verify(selected)
        assert cost_of(selected) == brute_force(graph, target), seed
        seen["fan-out"] += any(len(readers) > 1 for readers in graph.readers.values())
        seen["shared conversion"] += any(
            isinstance(value.node.op, Dimshuffle) and len(readers) > 1
            for value, readers in selected.readers.items()
        )
    assert seen["fan-out"] > 80
    assert seen["shared conversion"] > 20


def test_selection_keeps_the_numbers_and_runs_once():
    graph, select = (
        layoutc.read(odd_network(batch=2)),
        Select(cpu_target(machine_named("cpu")).kernels),
    )
    selected, inputs = select(graph), random_inputs(graph)
    assert_matches(interpret(selected, inputs), interpret(graph, inputs), 1e-6)
    assert to_text(select(selected)) == to_text(selected)


def test_a_node_without_a_kernel_is_named():
    rng = random.Random(0)
    graph = random_graph(rng)
    target = RandomTarget(rng, graph)
    target.offers[graph.nodes[1]] = []
    with pytest.raises(layoutc.LayoutcError, match=r"no kernel for:\n  <elementwise> on f32"):
        Select(target)(graph)
