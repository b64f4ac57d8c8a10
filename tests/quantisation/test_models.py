"""Quantised models as tools write them, against onnxruntime."""

import json
import random

import numpy as np
import onnx
import pytest

import layoutc
from bench import quantisers
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.insight.references import Reference
from layoutc.ir import DType, from_text, interpret, to_text
from layoutc.ops import Contraction, IntegerContraction
from tests.passes.checks import after_standard_passes
from tests.quantisation.networks import binary_network, images, residual_network, weights
from tests.quantisation.targets import INTEGER_CPUS
from tests.support import assert_matches, compiled, normal, random_inputs
from tests.trust.random_graphs import RandomGraph
from tests.trust.test_random_plans import seeds, under_a_random_plan

STYLES = {
    "QDQ by channel": {"per_channel": True},
    "QDQ, signed": {"data": "QInt8"},
    "QDQ, unsigned weights": {"weights": "QUInt8"},
    "operators": {"format": "QOperator", "per_channel": True},
    "operators, signed": {"format": "QOperator", "data": "QInt8"},
    "QDQ, 4-bit weights": {"weights": "QInt4", "extra_options": {"UseQDQContribOps": True}},
}


def exact_peer(model):
    """Its default kernels for x86 without VNNI saturate."""
    return OnnxRuntime(model, settings={"session.x64quantprecision": "1"})


def products(nodes):
    return [node for node in nodes if isinstance(node.op, Contraction)]


def steps_between(actual, expected):
    """In levels of the output, which its distinct values tell."""
    return np.abs(actual - expected).max() / np.diff(np.unique(expected)).min()


@pytest.mark.parametrize("style", STYLES)
def test_every_product_is_of_integers_and_tensors_stay_in_8_bits(style):
    model = quantisers.statically(residual_network(), images(), **STYLES[style])
    graph = after_standard_passes(layoutc.read(model))
    assert len(products(graph.nodes)) == 7
    for node in products(graph.nodes):
        assert isinstance(node.op, IntegerContraction)
        assert node.inputs[0].type.dtype is DType.u8
    assert all(node.output.type.itemsize == 1 for node in products(graph.nodes)[:-2])
    (inputs,) = images(1)
    reference = Reference(layoutc.read(model), inputs, "fp32")
    assert reference.allowed["y"] < 0.1
    assert reference.accepts("y", interpret(graph, inputs)["y"])
    peer = OnnxRuntime(model) if style == "operators, signed" else exact_peer(model)
    assert reference.accepts("y", peer.run(inputs)["y"])
    stored = {}
    assert to_text(from_text(to_text(graph, stored), stored)) == to_text(graph)


def test_a_static_model_runs_at_any_batch(target):
    model = quantisers.statically(residual_network("batch"), images(), per_channel=True)
    (inputs,), result = images(1, batch=3), compiled(model, target)
    expected = exact_peer(model).run(inputs)["y"]
    assert steps_between(result.model.run(inputs)["y"], expected) <= 1.01


def test_a_static_model_takes_a_range_of_sizes(target):
    model = quantisers.statically(residual_network(side="side"), images(), per_channel=True)
    library = compiled(layoutc.read(model, shapes={"side": (4, 40)}), target).model
    for side in (4, 23):
        (inputs,) = images(1, side=side)
        expected = exact_peer(model).run(inputs)["y"]
        assert np.abs(library.run(inputs)["y"] - expected).max() <= 0.02 * np.abs(expected).max()


@pytest.mark.parametrize("kind", ["QInt8", pytest.param("QUInt8", marks=pytest.mark.sweep)])
def test_dynamic_quantisation_is_exact(target, kind):
    """The conv is padded with a zero point that each run finds."""
    net = OnnxWriter()
    dense = net.MatMul(net.input("rows", [2, 5, 48]), weights(48, 20))
    conv = net.Conv(net.input("x", [1, 6, 7, 9]), weights(8, 6, 3, 3), pads=[1] * 4)
    model = quantisers.dynamically(net.model({"dense": dense, "conv": conv}), kind)
    graph, result = layoutc.read(model), compiled(model, target)
    assert all(isinstance(node.op, IntegerContraction) for node in products(result.nodes))
    expected = interpret(graph, inputs := random_inputs(graph))
    assert_matches(result.model.run(inputs), expected, 1e-6)
    if kind == "QUInt8":
        assert_matches(OnnxRuntime(model).run(inputs), expected, 1e-6)


@pytest.mark.parametrize("zero", [0, 3, 128])
def test_requantising_sends_ties_to_even_before_it_adds_the_zero_point(zero):
    net, levels = OnnxWriter(), np.arange(256, dtype=np.uint8)
    real = net.DequantizeLinear(net.input("x", [256], np.uint8), np.float32(0.25), np.uint8(9))
    model = net.model({"y": net.QuantizeLinear(net.Relu(real), np.float32(0.5), np.uint8(zero))})
    expected = np.minimum(np.rint(np.maximum(levels - 9.0, 0) / 2) + zero, 255)
    np.testing.assert_array_equal(compiled(model).model.run({"x": levels})["y"], expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_quantize_saturates_and_sends_nan_to_the_lowest_level(target, dtype):
    net, limits = OnnxWriter(21), np.iinfo(dtype)
    x = np.array([np.nan, -np.inf, -1e30, -0.5, 0.5, 1.5, 2.5, 1e30, np.inf], np.float32)
    y = net.QuantizeLinear(net.input("x", x.shape), np.float32(1), dtype(1))
    actual = compiled(net.model({"y": y}), target).model.run({"x": x})["y"]
    assert actual.tolist() == [*[limits.min] * 3, 1, 1, 3, 3, limits.max, limits.max]


def test_a_binary_network_is_exact_and_has_no_floats_between_its_layers(target):
    result, inputs = compiled(binary_network(), target), {"x": np.rint(normal(2, 20, 8, 8))}
    assert [node.op.binary for node in products(result.nodes)] == [True] * 3
    assert [str(node.output.type.dtype) for node in products(result.nodes)] == ["i8", "i8", "f32"]
    expected = interpret(layoutc.read(binary_network()), inputs)
    assert_matches(result.model.run(inputs), expected, 1e-6)


def notes_of(cli, folder, model):
    onnx.save(model, folder / "model.onnx")
    done = cli("explain", folder / "model.onnx", "--json")
    assert done.returncode == 0, done.stderr
    return " ".join(step["note"] for step in json.loads(done.stdout)["steps"])


def test_explain_says_what_stays_in_float(cli, tmp_path):
    net = OnnxWriter(21)
    parameters = np.float32(0.01), np.int16(0)
    x = net.DequantizeLinear(net.QuantizeLinear(net.input("x", [4, 8]), *parameters), *parameters)
    product = net.MatMul(x, net.DequantizeLinear(np.ones((8, 3), np.int8), np.float32(0.5)))
    outputs = {"a": product, "b": net.Softmax(x), "c": net.MatMul(net.Sign("x"), weights(8, 3))}
    notes = notes_of(cli, tmp_path, net.model(outputs))
    assert "no integer kernel, since its data is not quantised to 8 bits" in notes
    assert "no integer kernel, and runs in float" in notes
    assert "not binary, since the weights of a filter are not all plus or minus one number" in notes


def test_sums_that_could_overflow_stay_in_float():
    net, k, parameters = OnnxWriter(), 70_000, (np.float32(1), np.uint8(0))
    x = net.DequantizeLinear(net.input("x", [1, k], np.uint8), *parameters)
    y = net.MatMul(x, net.DequantizeLinear(np.full((k, 2), 127, np.int8), np.float32(1)))
    actual = compiled(net.model({"y": y})).model.run({"x": np.full((1, k), 255, np.uint8)})
    assert_matches(actual, {"y": np.full((1, 2), 255.0 * 127 * k)})


def test_verify_allows_what_quantising_costs_and_no_more(cli, tmp_path):
    onnx.save(quantisers.statically(residual_network(), images()), path := tmp_path / "model.onnx")
    done = cli("verify", path)
    assert done.returncode == 0, done.stdout
    assert "Quantising loses most at" in done.stdout
    (tmp_path / "wrong.py").write_text(
        "from dataclasses import replace\n"
        "from layoutc.extend import rule\n"
        "@rule\n"
        "def forget_the_zero_point(node, rewriter):\n"
        "    if getattr(node.op, 'pads', 0) and getattr(node.op, 'zero', 255) != 255:\n"
        "        return rewriter.add(replace(node.op, zero=255), *node.inputs)\n"
    )
    done = cli("verify", path, "--pass", f"{tmp_path / 'wrong.py'}:forget_the_zero_point")
    assert done.returncode == 1
    assert "The pass forget-the-zero-point changes the results" in done.stdout


def check_random_graph(seed, target, path):
    rng, model = random.Random(seed), RandomGraph(seed).model()
    inputs = random_inputs(layoutc.read(model))
    if seed % 5:
        style = rng.choice([x for name, x in STYLES.items() if "4-bit" not in name])
        model = quantisers.statically(model, [inputs], **style)
    else:
        model = quantisers.dynamically(model, rng.choice(["QInt8", "QUInt8"]))
    graph = layoutc.read(model)
    actual = under_a_random_plan(graph, target, rng, path).run(inputs)
    reference = Reference(graph, inputs, "fp32")
    for name, array in actual.items():
        assert reference.accepts(name, array), name


@pytest.mark.parametrize("seed", seeds(6, 400))
def test_random_quantised_graphs_on_the_cpu(seed, tmp_path):
    target = random.Random(-seed).choice(list(INTEGER_CPUS.values()))
    check_random_graph(seed, target, tmp_path / "model.so")


@pytest.mark.parametrize("seed", seeds(1, 60))
def test_random_quantised_graphs_on_cuda(seed, cuda, tmp_path):
    target = cuda(arch=("sm_80", "sm_75", "sm_90a")[seed % 3])
    check_random_graph(1001 + seed, target, tmp_path / "model.so")
