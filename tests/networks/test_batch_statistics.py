"""Conv, batchnorm over the batch's own statistics, and ReLU."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import layoutc
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.extend import STANDARD
from layoutc.insight.explanation import explain
from layoutc.insight.verification import verify_model
from layoutc.ops import Conv, Elementwise
from tests.networks.small import batchnorm_vectors, filters
from tests.support import assert_matches, compiled, normal, restricted

CHANNELS, EPSILON = 21, 1e-5
ALGORITHMS = [
    ("direct", {}),
    ("im2col", {}),
    *(("winograd", {"tile": tile}) for tile in (2, 4, 6)),
    ("fused_winograd", {"tile": 4}),
    ("staged_winograd", {"tile": 4}),
]


def network(shape, weights, bias):
    net = OnnxWriter()
    x = net.Conv(net.input("x", shape), weights, bias)
    y, mean, variance = net.node(
        "BatchNormalization",
        x,
        *batchnorm_vectors(len(bias)),
        results=3,
        training_mode=1,
        momentum=0.0,
    )
    return net.model({"y": net.Relu(y), "mean": mean, "variance": variance})


def convolved(x, weights, bias):
    windows = sliding_window_view(x.astype(np.float64), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights) + bias[:, None, None]


def expected(activation):
    mean, variance = activation.mean((0, 2, 3)), activation.var((0, 2, 3))
    scale, shift, *_ = batchnorm_vectors(len(mean))
    last = (activation.transpose(0, 2, 3, 1) - mean) / np.sqrt(variance + EPSILON) * scale + shift
    return {"y": np.maximum(last, 0).transpose(0, 3, 1, 2), "mean": mean, "variance": variance}


@pytest.mark.parametrize("offset", ["bias", "input"])
@pytest.mark.parametrize(("algorithm", "parameters"), ALGORITHMS)
def test_two_passes_match_float64_at_a_mean_of_100_deviations(algorithm, parameters, offset):
    channels = 32 if algorithm == "staged_winograd" else CHANNELS  # it needs whole cache lines
    x, weights = normal(3, 16, 19, 15), filters(channels, 16, 3, 3)  # 17×13: every tile is cut
    bias = np.zeros(channels, np.float32)
    if offset == "bias":
        bias += 101 * convolved(x, weights, bias).std((0, 2, 3))
    else:
        weights = np.abs(weights)
        x += 101 * (convolved(x, weights, bias).std((0, 2, 3)) / weights.sum((1, 2, 3))).max()
    activation = convolved(x, weights, bias)
    assert (activation.mean((0, 2, 3)) >= 100 * activation.std((0, 2, 3))).all()

    result = compiled(network(x.shape, weights, bias), restricted(algorithm, **parameters))
    assert_matches(result.model.run({"x": x}), expected(activation))
    conv, normalise = (
        node
        for node in result.nodes
        if any(type.shape == activation.shape for type in (*node.input_types, *node.types))
    )
    assert isinstance(conv.op, Conv)
    assert conv.op.statistics
    assert conv.algorithm.name == algorithm
    assert set(parameters.items()) <= set(conv.algorithm.parameters)
    assert isinstance(normalise.op, Elementwise)


def test_statistics_do_not_depend_on_the_thread_count(tmp_path):
    x = normal(4, 16, 40, 40)
    model = network(x.shape, filters(CHANNELS, 16, 3, 3), normal(CHANNELS))
    layoutc.compile(model, output=tmp_path / "net.so")
    one, many = (layoutc.load(tmp_path / "net.so", threads=n).run({"x": x}) for n in (1, 5))
    assert all(np.array_equal(many[name], one[name]) for name in one)


def small_network():
    return network((2, 16, 9, 9), filters(CHANNELS, 16, 3, 3), normal(CHANNELS))


@pytest.mark.parametrize(
    "pipeline",
    [
        STANDARD.without("fuse-statistics"),
        STANDARD.pinning("batchnormalization1", algorithm="reduction"),
    ],
    ids=["without the pass", "pinned"],
)
def test_the_moments_can_be_kept_apart(pipeline):
    x, result = normal(2, 16, 9, 9), compiled(small_network(), pipeline=pipeline)
    assert "reduction" in result.algorithms
    activation = convolved(x, filters(CHANNELS, 16, 3, 3), normal(CHANNELS))
    assert_matches(result.model.run({"x": x}), expected(activation))


def test_a_pin_on_an_algorithm_without_statistics_holds(cuda):
    pipeline = STANDARD.pinning("conv0", algorithm="fused_winograd")
    program = Compiler(cuda(), pipeline=pipeline).program(layoutc.read(small_network()))
    assert {"fused_winograd", "reduction"} <= {node.algorithm.name for node in program.nodes}


def test_explain_and_verify_know_the_group():
    graph, compiler = layoutc.read(small_network()), Compiler(target_named("cpu"))
    (conv,) = (step for step in explain(graph, compiler).steps if step.op == "conv")
    assert conv.layers == ["conv0", "batchnormalization1"]
    assert conv.note.startswith("it covers conv and moments, which apart take at least")
    assert verify_model(graph, compiler, {}).is_right


def test_pins_that_contradict_each_other_on_a_group_are_refused():
    pipeline = STANDARD.pinning("conv0", algorithm="im2col")
    pipeline = pipeline.pinning("batchnormalization1", algorithm="direct")
    with pytest.raises(layoutc.LayoutcError, match=r"pins contradict each other.*moments"):
        layoutc.compile(small_network(), pipeline=pipeline)


def test_a_group_does_not_override_a_pinned_layout():
    pipeline = STANDARD.pinning("conv0", layout="nhwc").pinning(
        "batchnormalization1", layout="chwn"
    )
    program = Compiler(target_named("cpu"), pipeline=pipeline).program(
        layoutc.read(small_network())
    )
    layouts = {x.op.mnemonic: str(x.input_types[0].layout) for x in program.nodes}
    assert (layouts["conv"], layouts["moments"]) == ("NHWC", "CHWN")
