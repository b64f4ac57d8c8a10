"""`inputs` and `constants` on Caffe nets."""

import numpy as np
import pytest

import layoutc
from layoutc.batching import Batching
from layoutc.ir import interpret
from tests.caffe import nets
from tests.support import assert_matches, normal
from tests.train.solvers import dense, layer

NET = (
    "input: 'x' input_shape { dim: [2, 5] } input: 'gain' input_shape { dim: [2, 3] }\n"
    + dense("first", "x", 4)
    + layer("ReLU", "relu", "first", tops="first")
    + dense("second", "first", 3)
    + layer("Eltwise", "y", "second gain", "eltwise_param { operation: PROD }")
)
SECOND = {"second": [normal(3, 4), normal(3)]}


def test_a_net_is_cut_after_a_blobs_last_write_and_needs_no_weights_before(tmp_path):
    graph = nets.read(tmp_path, NET, SECOND, inputs=["first"], constants={"gain": 2})
    assert {name: x.shape for name, x in graph.inputs.items()} == {"first": (2, 4)}
    first = normal(7, 4)
    actual = interpret(Batching.of(graph, [7]).graphs[0][1], {"first": first})
    assert_matches(actual, {"y": 2 * (first @ normal(3, 4).T + normal(3))})


def test_both_ends_are_cut_at_the_shape_of_the_nets_own_input(tmp_path):
    graph = nets.read(
        tmp_path, NET, SECOND, inputs=["first"], outputs=["second"], shapes={"x": (6, 5)}
    )
    assert {name: x.shape for name, x in graph.inputs.items()} == {"first": (6, 4)}


def test_one_top_of_a_layer_is_given_and_the_other_computed(tmp_path):
    net = "input: 'x' input_shape { dim: [1, 4] }\n" + layer("Slice", "halves", "x", tops="a b")
    graph = nets.read(tmp_path, net + layer("Eltwise", "y", "a b"), inputs=["a"])
    (y,) = nets.run(graph, np.float32([[10, 20]]), np.float32([[1, 2, 3, 4]]))
    assert y.tolist() == [[13, 24]]


def test_an_unsupported_layer_is_cut_off(tmp_path):
    net = layer("Python", "own", "") + layer("ReLU", "y", "own")
    with pytest.raises(layoutc.LayoutcError, match="--inputs own"):
        nets.read(tmp_path, net)
    with pytest.raises(layoutc.LayoutcError, match="--shape own="):
        nets.read(tmp_path, net, inputs=["own"])
    graph = nets.read(tmp_path, net, inputs=["own"], shapes={"own": (1, 2)})
    assert nets.run(graph, np.float32([[-1, 2]]))[0].tolist() == [[0, 2]]
