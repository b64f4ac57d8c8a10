"""Gradients of embeddings, recurrent layers and attention."""

import random

import numpy as np
import onnx
import pytest

from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.ops import Recurrence
from tests.support import compiled, normal
from tests.train.test_gradients import assert_close_together, assert_matches_differences
from tests.trust.test_random_plans import seeds, under_a_random_plan

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, steps=4, batch=3, features=5, hidden=9, lengths=None, peepholes=False, **options):
    net, ways = OnnxWriter(), 2 if options.get("direction") == "bidirectional" else 1
    rows, states = GATES[op] * hidden, 1 + (op == "LSTM")
    outputs = net.node(
        op,
        net.input("x", [steps, batch, features]),
        normal(ways, rows, features, seed=1) / 3,
        normal(ways, rows, hidden, seed=2) / 3,
        normal(ways, 2 * rows, seed=3) / 3,
        "" if lengths is None else np.int32(lengths),
        *(normal(ways, batch, hidden, seed=4 + state) for state in range(states)),
        *[normal(ways, 3 * hidden, seed=6)] * peepholes,
        results=1 + states,
        hidden_size=hidden,
        **options,
    )
    return net.model({f"y{at}": output for at, output in enumerate(outputs)})


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTM", {"peepholes": True}),
        ("GRU", {}),
        ("RNN", {"direction": "reverse", "lengths": [4, 1, 3]}),
    ],
)
def test_a_recurrent_layer(target, op, options):
    graph, values, expected = assert_matches_differences(recurrent(op, **options))
    assert_close_together(compiled(graph, target).model.run(values), expected)


def test_the_graph_does_not_grow_with_the_steps():
    short, long = (assert_matches_differences(recurrent("LSTM", steps))[0] for steps in (3, 40))
    assert len(long.nodes) <= len(short.nodes)
    _, backward = (node.op for node in long.nodes if isinstance(node.op, Recurrence))
    assert len(backward.formulas) == 4 + 2, "the gates share their gradients with the inputs' parts"


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_a_random_recurrent_layer(seed, tmp_path):
    draw = random.Random(seed)
    op, steps, batch = draw.choice(list(GATES)), draw.randint(1, 6), draw.randint(1, 10)
    options = {
        "direction": draw.choice(["forward", "reverse", "bidirectional"]),
        "lengths": draw.choice([None, [draw.randint(1, steps) for _ in range(batch)]]),
    }
    options |= draw.choice([{}, {"clip": 1.5}])
    for flag in {"GRU": ["linear_before_reset"], "LSTM": ["peepholes", "input_forget"]}.get(op, []):
        options[flag] = draw.randint(0, 1)
    model = recurrent(op, steps, batch, draw.randint(1, 20), draw.randint(1, 20), **options)
    graph, values, expected = assert_matches_differences(model)
    library = under_a_random_plan(graph, target_named("cpu"), draw, tmp_path / "model.so")
    assert_close_together(library.run(values), expected)


def test_gathers_by_computed_and_repeated_indices(target):
    net = OnnxWriter()
    x = net.input("x", [4, 6])
    indices = net.Cast(net.Min(net.Abs(net.Add(x, x)), np.float32(2.5)), to=onnx.TensorProto.INT64)
    outputs = {
        "rows": net.Gather(normal(7, 10, seed=1), indices),
        "columns": net.Gather(normal(2, 5, seed=2), net.Neg(indices), axis=1),
        "elements": net.GatherElements(x, indices, axis=1),
        "points": net.GatherND(normal(3, 4, 5, seed=3), net.Reshape(indices, np.int64([12, 2]))),
    }
    graph, values, expected = assert_matches_differences(net.model(outputs))
    assert_close_together(compiled(graph, target).model.run(values), expected)


def test_attention(target):
    net = OnnxWriter(opset=23)
    keys, values = normal(2, 2, 5, 8, seed=1), normal(2, 2, 5, 6, seed=2)
    y = net.Attention(net.input("x", [2, 4, 5, 8]), keys, values, is_causal=1)
    graph, inputs, expected = assert_matches_differences(net.model({"y": y}))
    assert_close_together(compiled(graph, target).model.run(inputs), expected)
