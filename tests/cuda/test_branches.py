"""Independent steps are independent nodes of a CUDA graph, and all others are ordered."""

import itertools
from operator import attrgetter

import networkx as nx
import numpy as np
import pytest

import layoutc
from bench.networks import network
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen.plan import branches
from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.codegen.plan.dependencies import MemoryAccess
from layoutc.compiler import Compiler
from layoutc.ir.sizes import substituted
from tests.support import assert_matches, compiled, normal
from tests.trust.symbolic_graphs import SymbolicGraph

TOWERS = 4


def tower(net, x, depth):
    """Each step needs a buffer, and no two fuse."""
    for at in range(depth):
        x = net.CumSum(x, np.int64(at % 2), reverse=depth % 2, exclusive=depth // 2 % 2)
    return x


def towers(shape):
    net = OnnxWriter()
    stem = net.Softmax(net.input("x", shape))
    joined = net.Sum(*(tower(net, stem, depth) for depth in range(2, 2 + TOWERS)))
    return net.model({"y": tower(net, joined, 2)})


def width(graph):
    """The most nodes of which none follows another, by Dilworth's theorem."""
    ordered = nx.Graph(((a, "before"), (b, "after")) for a, b in nx.transitive_closure(graph).edges)
    earlier = [node for node in ordered if node[1] == "before"]
    return len(graph) - len(nx.bipartite.maximum_matching(ordered, earlier)) // 2


def order_of(program):
    graph = nx.DiGraph((x, at) for at, step in enumerate(program.steps) for x in step.depends_on)
    graph.add_nodes_from(range(len(program.steps)))
    return graph


def test_towers_run_side_by_side_and_every_edge_is_needed(cuda, driver):
    model, inputs = towers([3, 8]), {"x": normal(3, 8)}
    library = compiled(model, cuda()).model
    assert_matches(library.run(inputs), OnnxRuntime(model).run(inputs))
    graph = driver.latest_graph()
    assert width(graph) == TOWERS
    assert set(graph.edges) == set(nx.transitive_reduction(graph).edges)

    for edge in range(1, len(graph.edges) + 1):
        with driver.configured(dropped_edge=edge), pytest.raises(layoutc.LayoutcError):
            library.run(inputs)
        assert "race" in driver.take_errors()


def test_at_run_time_sizes_an_empty_step_hands_on_its_edges(cuda, driver):
    """With no rows, only empty steps lie between the maximum and the concat."""
    net = OnnxWriter()
    a, b = net.input("a", ["rows", 8]), tower(net, net.input("b", [3, 8]), 2)
    shifted = net.Add(a, net.ReduceMax(b, axes=[0]))
    parts = tower(net, shifted, 3), tower(net, b, 3)
    model = net.model({"y": tower(net, net.Concat(*parts, axis=0), 2)})
    library = compiled(layoutc.read(model, shapes={"rows": (0, 99)}), cuda()).model
    graphs = {}
    for seed, rows in enumerate((5, 5, 5, 99, 99, 0, 0, 0)):
        inputs = {"a": normal(rows, 8, seed=seed), "b": normal(3, 8, seed=seed)}
        assert_matches(library.run(inputs), OnnxRuntime(model).run(inputs))
        graphs[rows] = driver.latest_graph()
    assert width(graphs[5]) == width(graphs[0]) == 2
    assert len(graphs[0]) < len(graphs[5])
    assert len(nx.ancestors(graphs[0], max(graphs[0]))) == len(graphs[0]) - 1


@pytest.mark.parametrize("rows", [3, "rows"])
def test_towers_share_memory_only_if_there_is_none_to_spare(cuda, monkeypatch, rows):
    graph = layoutc.read(towers([rows, 64]), shapes={"x": ((1, 3), 64)} if rows != 3 else {})
    apart = Compiler(cuda()).program(graph)
    monkeypatch.setattr(branches, "_SPARE_BYTES", 0)
    monkeypatch.setattr(branches, "_SPARE_SHARE", 0)
    sharing = Compiler(cuda()).program(graph)
    assert width(order_of(apart)) == TOWERS
    assert sharing.live_bytes == apart.live_bytes
    assert sharing.arena_bytes < apart.arena_bytes


def arena_accesses(step, sizes):
    for argument, place in zip(step.launch.arguments, step.arguments, strict=True):
        if isinstance(place, Address) and place.space == "arena":
            start, nbytes = (substituted(x, sizes) for x in (place.offset, argument.nbytes))
            if nbytes > 0:
                yield MemoryAccess("arena", argument.is_written, start, start + nbytes)


@pytest.mark.parametrize(
    "seed", [None, *(pytest.param(x, marks=pytest.mark.sweep) for x in range(40))]
)
def test_steps_that_meet_in_a_tight_arena_are_ordered_at_every_size(cuda, monkeypatch, seed):
    monkeypatch.setattr(branches, "_REACH", 1)
    if seed is None:
        graph = layoutc.read(towers(["rows", 64]), shapes={"rows": (1, 9)})
    else:
        random_graph = SymbolicGraph(seed)
        graph = random_graph.read(random_graph.model())
    program = Compiler(cuda()).program(graph)
    order = nx.transitive_closure_dag(order_of(program))
    for pick in map(attrgetter, ("low", "usual", "high")):
        sizes = {symbol: pick(symbol) for symbol in program.usual_sizes}
        for symbol, ends in program.floors.items():
            sizes[symbol] = max(substituted(end, sizes) for end in ends)
        accesses = [list(arena_accesses(step, sizes)) for step in program.steps]
        for (a, first), (b, second) in itertools.combinations(enumerate(accesses), 2):
            meet = any(x.conflicts_with(y) for x, y in itertools.product(first, second))
            assert order.has_edge(a, b) or not meet


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "least"), [("GoogLeNet", 4), ("ResNet-50", 2), ("VGG-19", 1)])
@pytest.mark.parametrize("batch", [1, 32])
def test_real_networks_branch_in_little_more_memory(cuda, name, least, batch):
    program = Compiler(cuda("fp16")).program(layoutc.read(network(name, batch)))
    assert width(order_of(program)) >= least
    assert program.arena_bytes <= 1.15 * max(1.25 * program.live_bytes, program.live_bytes + 2**24)
