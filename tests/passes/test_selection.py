import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

import layoutc
from layoutc.codegen.cpu import cpu_target, machine_named
from layoutc.ir import Algorithm, Arg, Builder, Layout, interpret, to_text, verify
from layoutc.ops import Dimshuffle, Elementwise
from layoutc.passes import Select
from layoutc.passes.selection import Candidate, Match
from tests.networks.small import odd_network
from tests.support import assert_matches, random_inputs

LAYOUTS = [Layout.parse(name) for name in ("NCHW", "NHWC", "CHWN")]


class RandomTarget:
    """With `groups`, any node and one of its readers may also be computed together."""

    def __init__(self, rng, graph, groups=False):
        self.conversions = {pair: rng.randint(1, 40) for pair in itertools.permutations(LAYOUTS, 2)}
        nodes = [node for node in graph.nodes if node.inputs]
        self.offers = {node: self._candidates(rng, node, 2, 4 - 2 * groups) for node in nodes}
        pairs = [(x, y) for x in nodes for y in graph.readers[x.output] if groups]
        self.groups = [_pair(*pair) for pair in pairs if rng.random() < 0.7]
        self.fused = {x.fused: self._candidates(rng, x.fused, 1, 2) for x in self.groups}

    def _candidates(self, rng, node, fewest, most):
        return [self._candidate(rng, node) for _ in range(rng.randint(fewest, most))]

    def _candidate(self, rng, node):
        cost, (result, *inputs) = rng.randint(1, 40), rng.choices(LAYOUTS, k=1 + len(node.inputs))
        return Candidate(Algorithm("any", (("cost", cost),)), tuple(inputs), (result,), cost)

    def matches(self, node, graph, choices):
        return [match for match in self.groups if match.nodes[0] is node]

    def candidates(self, node, choices):
        return (self.offers | self.fused)[node]

    def conversion(self, source, layout, samples=()):
        cost = self.conversions[source.layout, layout]
        return Candidate(Algorithm("convert", (("cost", cost),)), (source.layout,), (layout,), cost)


def _pair(first, second):
    inputs = (*first.inputs, *(x for x in second.inputs if x != first.output))
    inner = first.op.formula.substitute([Arg(inputs.index(x)) for x in first.inputs])
    outer = [inner if x == first.output else Arg(inputs.index(x)) for x in second.inputs]
    op = Elementwise(second.op.formula.substitute(outer))
    return Match((first, second), op, inputs, second.outputs)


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
    def is_hidden(value, reader):
        return graph.readers[value] == [reader] and value not in graph.outputs.values()

    def cost(plan):
        given = {part.outputs[0]: c.outputs[0] for part, c in plan.items()}
        given[graph.inputs["x"]] = LAYOUTS[0]
        needs = {(value, LAYOUTS[0]) for value in graph.outputs.values()}
        needs |= {pair for x, c in plan.items() for pair in zip(x.inputs, c.inputs, strict=True)}
        conversions = (target.conversions.get((given[value], need), 0) for value, need in needs)
        return sum(candidate.cost for candidate in plan.values()) + sum(conversions)

    def plans():
        usable = [x for x in target.groups if is_hidden(x.nodes[0].output, x.nodes[1])]
        for count in range(len(usable) + 1):
            for groups in itertools.combinations(usable, count):
                covered = [node for match in groups for node in match.nodes]
                if len(set(covered)) == len(covered):
                    offers = {x: own for x, own in target.offers.items() if x not in covered}
                    offers |= {match: target.fused[match.fused] for match in groups}
                    for pick in itertools.product(*offers.values()):
                        yield dict(zip(offers, pick, strict=True))

    return min(map(cost, plans()))


def test_selection_with_groups_equals_brute_force():
    fused = 0
    for seed in range(60):
        rng = random.Random(seed)
        graph = random_graph(rng)
        target = RandomTarget(rng, graph, groups=True)
        selected, inputs = Select(target)(graph), random_inputs(graph)
        verify(selected)
        assert cost_of(selected) == brute_force(graph, target), seed
        assert_matches(interpret(selected, inputs), interpret(graph, inputs), 0)
        fused += sum(isinstance(x.op, Elementwise) for x in selected.nodes) < len(target.offers)
    assert fused > 20


def test_a_group_that_another_node_runs_through_is_dropped():
    builder = Builder()
    first = builder.add(Elementwise(-Arg(0)), builder.input("x", (4,)))
    between = builder.add(Elementwise(Arg(0) * 2), first)
    last = builder.add(Elementwise(Arg(0) + Arg(1)), first, between)
    graph = builder.finish({"y": last})
    match = replace(_pair(first.node, last.node), outputs=(first, last))
    assert not match.can_run(graph, {node: at for at, node in enumerate(graph.nodes)})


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
