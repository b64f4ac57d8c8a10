"""The attributes that ONNX's own cases leave out, drawn at random and held against onnxruntime."""

import random

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.support import assert_matches, normal, random_inputs


def draws(rng, rank, low, high):
    return [rng.randint(low, high) for _ in range(rank)]


def conv_transpose(net, rng):
    rank, groups = rng.randint(1, 3), rng.randint(1, 3)
    strides, extents, kernel = (draws(rng, rank, *ends) for ends in ((1, 3), (3, 5), (3, 4)))
    attributes = rng.choice(
        [
            {
                "pads": draws(rng, 2 * rank, 0, 2),
                "output_padding": [rng.randrange(s) for s in strides],
            },
            {"pads": draws(rng, 2 * rank, 0, 2), "dilations": draws(rng, rank, 1, 3)},
            {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])},
            {
                "output_shape": [
                    n * s - rng.randint(0, 1) for n, s in zip(extents, strides, strict=True)
                ]
            },
        ]
    )
    if "pads" in attributes and min(extents) > 4:
        kernel = draws(rng, rank, 1, 2)
    x, weights = net.input("x", [2, 2 * groups, *extents]), normal(2 * groups, 3, *kernel)
    return [
        net.ConvTranspose(
            x, weights, normal(3 * groups), group=groups, strides=strides, **attributes
        )
    ]


def pool(net, rng):
    rank = rng.randint(1, 3)
    kernel = draws(rng, rank, 2, 4)
    attributes = {
        "kernel_shape": kernel,
        "strides": draws(rng, rank, 1, 3),
        "ceil_mode": rng.randint(0, 1),
    }
    attributes["pads"] = [rng.randrange(size) for size in kernel * 2]
    op, more = rng.choice(
        [
            ("MaxPool", {"dilations": draws(rng, rank, 1, 2)}),
            ("AveragePool", {"count_include_pad": rng.randint(0, 1)}),
            ("LpPool", {"p": 3}),
        ]
    )
    return net.node(op, net.input("x", [2, 3, *draws(rng, rank, 7, 11)]), **attributes, **more)


def resize(net, rng):
    placings = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ]
    attributes = {
        "mode": rng.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": rng.choice(placings),
        "nearest_mode": rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    sizes = ("", np.array([1, 2, *draws(rng, 2, 2, 23)]))
    scales = (np.float32([1, 1, *rng.choices([0.5, 0.6, 1.5, 2, 3], k=2)]),)
    x = net.input("x", [1, 2, *draws(rng, 2, 5, 12)])
    return [net.Resize(x, "", *rng.choice([sizes, scales]), **attributes)]


def grid_sample(net, rng):
    attributes = {
        "mode": rng.choice(["nearest", "bilinear", "bicubic"]),
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.randint(0, 1),
    }
    return [
        net.GridSample(net.input("x", [2, 3, 5, 6]), net.input("grid", [2, 4, 7, 2]), **attributes)
    ]


def recurrent(net, rng):
    op, gates, activations = rng.choice([("LSTM", 4, 3), ("GRU", 3, 2), ("RNN", 1, 1)])
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    ways, hidden = 1 + (direction == "bidirectional"), 5
    attributes = {"direction": direction, "hidden_size": hidden}
    if op == "GRU":
        attributes["linear_before_reset"] = rng.randint(0, 1)
    if op == "LSTM":
        attributes["input_forget"] = rng.randint(0, 1)
    if rng.random() < 0.5:
        attributes["activations"] = rng.choices(
            ["Sigmoid", "Tanh", "Softsign"], k=ways * activations
        )
    weights = normal(ways, gates * hidden, 4), normal(ways, gates * hidden, hidden)
    optional = [normal(ways, 2 * gates * hidden), np.int32([6, 2, 5]), normal(ways, 3, hidden)]
    optional += [normal(ways, 3, hidden, seed=1), normal(ways, 3 * hidden)] * (op == "LSTM")
    given = [rng.choice([x, ""]) for x in optional]
    x = net.input("x", [6, 3, 4])
    return net.node(op, x, *weights, *given, results=2 + (op == "LSTM"), **attributes)


def einsum(net, rng):
    sizes = dict(zip("abcde", (2, 3, 4, 5, 2), strict=True))
    terms = ["".join(rng.sample("abcde", rng.randint(1, 4))) for _ in range(rng.randint(1, 3))]
    used = sorted(set("".join(terms)))
    result = "".join(rng.sample(used, rng.randint(0, len(used))))
    inputs = [net.input(f"x{at}", [sizes[x] for x in term]) for at, term in enumerate(terms)]
    return [net.Einsum(*inputs, equation=f"{','.join(terms)}->{result}")]


def pad(net, rng):
    mode = rng.choice(["constant", "reflect", "edge"])
    return [net.Pad(net.input("x", [7, 8, 9]), np.array(draws(rng, 6, -1, 3)), mode=mode)]


@pytest.mark.parametrize(
    "draw", [conv_transpose, pool, resize, grid_sample, recurrent, einsum, pad]
)
def test_random_attributes(draw):
    for seed in range(60):
        net = OnnxWriter(opset=19)
        model = net.model({f"y{at}": y for at, y in enumerate(draw(net, random.Random(seed)))})
        graph = layoutc.read(model)
        inputs = random_inputs(graph)
        print(seed, model.graph.node[0])
        assert_matches(interpret(graph, inputs), OnnxRuntime(model).run(inputs))
