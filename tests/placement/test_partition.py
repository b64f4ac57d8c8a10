"""A partitioned graph, and its gradient, compute what the whole one does."""

import random

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.building.network import Network
from layoutc.data.layer_split import LayerSplit
from layoutc.ir import interpret
from layoutc.ops import Conv, Reduce, Transfer
from layoutc.placement.assignment import Assignment
from layoutc.placement.partition import Partitioner, part_names
from tests.networks.small import filters
from tests.support import assert_matches, normal, random_inputs
from tests.train.test_gradients import opened, with_gradients
from tests.train.test_sequence_gradients import recurrent
from tests.trust.random_graphs import RandomGraph
from tests.trust.test_random_plans import seeds

SPLITS = [
    "cpu", "cuda:1", "cuda:0=0.6", "cuda:0,cuda:1,cuda:2",
    "depth:cuda:0,cuda:1", "depth:cuda:0=0.2,cuda:2=0.5", "depth:cuda:0,cuda:1,cuda:2",
]  # fmt: skip


def random_splits(graph, seed):
    draw = random.Random(seed)
    layers = dict.fromkeys(x for node in graph.nodes for x in node.sources)
    return {layer: draw.choice(SPLITS) for layer in layers if draw.random() < 0.6}


def partitioned(graph, splits, state=()):
    def split_of(node):
        return next((LayerSplit.parsed(splits[x]) for x in node.sources if x in splits), None)

    placements, stored = Assignment(graph, split_of, state).placements, {}
    return Partitioner(placements, state, stored).partitioned(graph), stored


def assert_same_gradients(model, splits):
    graph, values = opened(model)
    weights = [name for name in values if name != "x"]
    parted, stored = partitioned(graph, splits, weights)

    def in_parts(arrays):
        parts = {"x": arrays["x"]}
        for name, sharding in stored.items():
            for part, shard in zip(part_names(name, sharding), sharding.shards, strict=True):
                parts[part] = arrays[name][shard.index(arrays[name].shape, sharding.axis)]
        return parts

    expected = interpret(with_gradients(graph), values)
    actual = interpret(with_gradients(parted), in_parts(values))
    expected = in_parts(expected)
    assert_matches(
        *({"all": np.concatenate([x[k].ravel() for k in expected])} for x in (actual, expected)),
        1e-6,
    )
    return parted, stored


@pytest.mark.parametrize("seed", seeds(25, 1000))
def test_a_random_graph(seed):
    graph = layoutc.read(RandomGraph(seed).model())
    parted, _ = partitioned(graph, random_splits(graph, seed))
    assert_matches(
        interpret(parted, inputs := random_inputs(graph)), interpret(graph, inputs), 1e-9
    )


@pytest.mark.parametrize("seed", seeds(10, 300))
def test_the_gradient_of_a_random_graph(seed):
    model = RandomGraph(seed).model()
    assert_same_gradients(model, random_splits(layoutc.read(model), seed))


@pytest.mark.parametrize("seed", seeds(1, 40))
def test_a_random_graph_on_the_stand_in(seed, driver):
    model = RandomGraph(seed).model()
    graph = layoutc.read(model)
    place = {"*": "cuda:0=0.6"} | random_splits(graph, seed)
    with driver.configured(devices=3, capability=80):
        actual = layoutc.compile(model, target="cuda:sm_80", place=place).run(
            inputs := random_inputs(graph)
        )
    assert_matches(actual, OnnxRuntime(model, optimise=False).run(inputs))


def transfers(graph):
    return [
        (x.op.source, x.op.target, x.output.shape)
        for x in graph.nodes
        if isinstance(x.op, Transfer)
    ]


def test_neighbours_with_one_split_move_nothing():
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", [5, 3, 6, 6]), filters(4, 3, 3, 3)))
    x = net.Reshape(net.MaxPool(x, kernel_shape=[2, 2]), np.int64([20, 9]))
    graph = layoutc.read(net.model({"y": net.MatMul(x, normal(9, 2))}))
    parted, _ = partitioned(graph, dict.fromkeys(["conv0", "maxpool2", "matmul4"], "cuda:0=0.6"))
    assert transfers(parted) == [
        ("caller", "cuda:0", (3, 3, 6, 6)),
        ("caller", "cpu", (2, 3, 6, 6)),
        ("cuda:0", "cpu", (12, 2)),
    ]


def test_a_split_by_depth_keeps_to_the_groups_and_stores_each_part_once():
    net = OnnxWriter()
    y = net.Conv(net.input("x", [2, 6, 5, 5]), filters(12, 2, 3, 3), normal(12), group=3)
    parted, stored = assert_same_gradients(net.model({"y": y}), {"conv0": "depth:cuda:0=0.5"})
    convs = [
        (x.op.groups, *(y.shape[:2] for y in x.inputs))
        for x in parted.nodes
        if isinstance(x.op, Conv)
    ]
    assert convs == [(1, (2, 2), (n, 2)) for n in (4, 2, 2, 4)]
    assert all(
        x.is_partition and x.devices == ["cuda:0"] * 2 + ["cpu"] * 2 for x in stored.values()
    )


def test_statistics_are_those_of_the_whole_batch_and_only_sums_travel():
    net = Network()
    net.sources, x = ("it",), net.input("x", (7, 3, 4))
    x = net.map(lambda x: x * 2 + 100, x)
    mean, variance = net.batch_statistics(x)
    outputs = {kind: net.add(Reduce((0,), kind), x) for kind in ("sum", "mean", "max", "min")}
    graph = net.finish({"average": mean, "variance": variance} | outputs)
    parted, _ = partitioned(graph, {"it": "cuda:0=0.3,cuda:1=0.5"})
    inputs = {"x": normal(7, 3, 4)}
    assert_matches(interpret(parted, inputs), interpret(graph, inputs), 1e-7)
    assert {shape[0] for source, _, shape in transfers(parted) if source != "caller"} == {1}


def test_a_recurrent_layer_is_split_by_its_batch_and_not_by_time():
    parted, _ = assert_same_gradients(recurrent("LSTM"), {"lstm0": "cuda:0,cuda:1,cuda:2"})
    steps = [x.types[0].shape for x in parted.nodes if x.op.mnemonic == "recurrence"]
    assert steps == [(5, 1, 9)] * 3
