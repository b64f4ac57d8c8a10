"""One library, and any number of samples."""

import ctypes
import tracemalloc

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.batching import Batching
from layoutc.codegen import Destination
from layoutc.compiler import Compiler
from layoutc.ir import interpret
from layoutc.ir.sizes import highest
from layoutc.passes import STANDARD
from layoutc.runtime.manifest import read_manifest
from tests.caffe import nets
from tests.networks.small import batchnorm_vectors, filters, odd_network
from tests.support import assert_matches, normal, random_inputs
from tests.trust.random_graphs import RandomGraph


def built(model, target, path, batch):
    Compiler(target).build(layoutc.read(model), Destination.checked(path, None), batch)
    return layoutc.load(path)


def classifier(batch="n"):
    """A fixed batch is also written into its reshape, as old exporters do."""
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", [batch, 3, 8, 8]), filters(16, 3, 3, 3), normal(16)))
    x = net.MaxPool(net.Conv(x, filters(16, 16, 3, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.Flatten(x) if batch == "n" else net.Reshape(x, np.int64([batch, -1]))
    return net.model({"y": net.MatMul(x, filters(64, 5))})


@pytest.mark.parametrize(
    ("own", "plans"), [("n", [1, 16]), ("n", []), (1, [16, 1]), (4, []), (4, [3, 8])]
)
def test_any_count_matches(target, tmp_path, own, plans):
    model, peer = (
        built(classifier(own), target, tmp_path / "a.so", plans),
        OnnxRuntime(classifier()),
    )
    for count in (1, 3, 15, 16, 37):
        inputs = {"x": normal(count, 3, 8, 8)}
        assert_matches(model.run(inputs), peer.run(inputs))


def test_every_kind_of_layer_is_resized():
    model = layoutc.compile(odd_network(1), batch=[1, 4])
    inputs = {"x": normal(7, 3, 45, 37)}
    assert_matches(model.run(inputs), OnnxRuntime(odd_network(7)).run(inputs))


def test_batches_on_other_axes_shared_inputs_and_indices(target, tmp_path):
    net = OnnxWriter()
    x = net.Gather(normal(9, 4), net.Sub(net.input("words", ["n", 6], np.int64), np.int64(100)))
    x = net.Transpose(net.Add(x, net.input("shift", [4])), perm=[1, 0, 2])
    weights, state = (normal(1, 15, size) / 2 for size in (4, 5)), net.input("state", [1, "n", 5])
    steps, last = net.node("GRU", x, *weights, "", "", state, hidden_size=5, results=2)
    rows = net.Reshape(net.Transpose(x, perm=[1, 0, 2]), np.int64([-1, 4]))
    source = net.model({"steps": steps, "last": last, "rows": rows, "fixed": net.Neg("shift")})
    model = built(source, target, tmp_path / "a.so", [4])
    assert [x.batch_axis for x in model.inputs.values()] == [0, None, 1]
    assert [x.batch_axis for x in model.outputs.values()] == [2, 1, 0, None]
    for n in (1, 4, 10):
        words = 100 + np.arange(6 * n).reshape(n, 6) % 9  # zeros as padding would be out of range
        inputs = {"words": words, "shift": normal(4), "state": normal(1, n, 5)}
        assert_matches(model.run(inputs), OnnxRuntime(source).run(inputs))


def test_a_lone_sample_is_followed_past_an_ambiguous_reshape():
    net = OnnxWriter()
    x = net.Unsqueeze(net.Transpose(net.input("x", [1, 5, 4]), perm=[1, 0, 2]), np.int64([1]))
    source = net.model({"y": net.Squeeze(net.Concat(x, net.Neg(x), axis=1), np.int64([2]))})
    other = net.model({"y": net.Concat(x, net.Neg(x), axis=1)})
    for model in (source, other):
        batching, inputs = Batching.of(layoutc.read(model), [3]), normal(3, 5, 4)
        each = [OnnxRuntime(model).run({"x": x[None]})["y"] for x in inputs]
        expected = np.concatenate(each, batching.axes.outputs["y"])
        assert_matches(interpret(batching.graphs[0][1], {"x": inputs}), {"y": expected})


def test_plans_share_equal_weights(tmp_path):
    net = OnnxWriter()
    model = net.model({"y": net.Mul(net.input("x", ["n", 1 << 18]), normal(1 << 18))})
    layoutc.compile(model, batch=[1, 2, 16], output=tmp_path / "a.so")
    assert [entry.batch for entry in read_manifest(tmp_path / "a.so").entries] == [1, 2, 16]
    assert (tmp_path / "a.so").stat().st_size < 1.5 * 2**20


def batch_size(net, x):
    return net.Cast(net.Gather(net.Shape(x), np.int64(0)), to=1)


def statistics(net, x):
    vectors = batchnorm_vectors(3)
    return net.node("BatchNormalization", x, *vectors, results=3, training_mode=1)[0]


MIXERS = {
    "statistics over the batch": statistics,
    "as time": lambda net, x: net.RNN(x, normal(1, 2, 4), normal(1, 2, 2), hidden_size=2),
    "'softmax0' works across": lambda net, x: net.Softmax(x, axis=0),
    "'slice0' works across": lambda net, x: net.Slice(x, *np.int64([[-1], [-99], [0], [-1]])),
    "works across": lambda net, x: net.Sub(x, net.Gather(x, np.int64([0]))),
    "'matmul2' works across": lambda net, x: net.MatMul(
        net.Transpose(x, perm=[2, 1, 0]), net.Transpose(x, perm=[2, 0, 1])
    ),
    "with the size of its batch": lambda net, x: net.Div(x, batch_size(net, x)),
    "computes with the size": lambda net, x: net.Div(
        x, net.Max(batch_size(net, x), np.float32(99))
    ),
    "'slice0' works": lambda net, x: net.Slice(x, *np.int64([[0], [100], [0]])),
    "'reshape0' reshapes": lambda net, x: net.Reshape(
        net.Softmax(net.Reshape(x, np.int64([2, -1]))), np.int64([-1, 3, 4])
    ),
    "each place along it": lambda net, x: net.Add(
        net.Transpose(x), net.Range(np.float32(0), batch_size(net, x), np.float32(1))
    ),
    "interleaves": lambda net, x: net.Reshape(net.Transpose(x), np.int64([-1])),
    "reshapes it away": lambda net, x: net.Reshape(x, np.int64([3, -1])),
}


def mixer(reason):
    net = OnnxWriter()
    return net.model({"y": MIXERS[reason](net, net.input("x", ["n", 3, 4]))})


@pytest.mark.parametrize("reason", MIXERS)
def test_a_model_that_mixes_samples_says_how_and_takes_any_batch(reason):
    source = mixer(reason)
    with pytest.raises(layoutc.LayoutcError, match=reason):
        layoutc.compile(source, batch=[1, 16])
    model, peer = layoutc.compile(source), OnnxRuntime(source)
    for count in (1, 2, 7, 130):
        inputs = {"x": normal(count, 3, 4)}
        assert_matches(model.run(inputs), peer.run(inputs))
    with pytest.raises(layoutc.LayoutcError, match=r"from 1 to 1024.*--shape"):
        model.run({"x": normal(1025, 3, 4)})


def test_a_batch_that_is_given_stays_fixed_and_the_library_says_why(tmp_path):
    graph = layoutc.read(mixer(reason := "works across"), shapes={"n": 1})
    model = layoutc.compile(graph, output=tmp_path / "net.so")
    with pytest.raises(layoutc.LayoutcError, match=reason):
        model.run({"x": normal(2, 3, 4)})
    explain = ctypes.CDLL(tmp_path / "net.so").net_status_text
    explain.restype = ctypes.c_char_p
    assert reason in explain(2).decode()


USERS_OF_THE_BATCH = {
    "branch": """(float[n,2,2] y) <int64[1] one = {1}> {
        count = Shape<end=1>(x)  many = Greater(count, one)
        y = If(many) <then_branch = a () => (float[n,2,2] p) { p = Softmax(x) },
                      else_branch = b () => (float[n,2,2] q) { q = Neg(x) }> }""",
    "shape": "(float[n,2,2] y, int64[3] s) { y = Relu(x)  s = Shape(x) }",
    "squeeze": """(float[n,2,2] y) <int64[3] s = {-1,2,2}> {
        a = Squeeze(x)  b = Softmax<axis=1>(a)  y = Reshape(b, s) }""",
}


@pytest.mark.parametrize("use", USERS_OF_THE_BATCH)
def test_a_model_that_uses_its_batch_as_a_number_is_right_at_each(use):
    header = '<ir_version: 9, opset_import: ["": 18]> g (float[n,2,2] x) => '
    source = onnx.parser.parse_model(header + USERS_OF_THE_BATCH[use])
    model, peer = layoutc.compile(source), OnnxRuntime(source)
    for count in (1, 3, 1, 2):
        inputs = {"x": normal(count, 2, 2)}
        assert_matches(model.run(inputs), peer.run(inputs))


def test_large_samples_get_a_smaller_open_batch():
    net = OnnxWriter()
    source = net.model({"y": net.Softmax(net.input("x", ["n", 1 << 20]), axis=0)})
    ((_, graph),) = Batching.of(layoutc.read(source)).graphs
    assert highest(graph.inputs["x"].shape[0]) == 64


@pytest.mark.parametrize("own", ["n", 1])
def test_samples_stay_independent_beside_other_ranges(own):
    net = OnnxWriter()
    x = net.Conv(net.input("x", [own, 3, "h", "w"]), filters(4, 3, 3, 3))
    rows = net.Transpose(net.Reshape(x, np.int64([0, 4, -1])), perm=[0, 2, 1])
    source = net.model({"y": net.Softmax(rows)})
    model = layoutc.compile(layoutc.read(source, shapes={"h": (3, 20), "w": (3, 20)}))
    x, peer = normal(3, 3, 7, 12), OnnxRuntime(source)
    each = [peer.run({"x": sample[None]})["y"] for sample in x]
    assert_matches(model.run({"x": x}), {"y": np.concatenate(each)})


def beside_a_grid(net):
    x = net.input("x", ["n", 2, 300, 300])
    return net.Concat(x, net.Neg(net.Expand(normal(1, 2, 300, 300), net.Shape(x))), axis=1)


@pytest.mark.parametrize("end", [10, 100, 2000])
def test_a_constant_that_grows_with_the_batch_hides_no_threshold(end):
    net = OnnxWriter()
    source = net.model({"y": net.Slice(beside_a_grid(net), *np.int64([[0], [end], [0]]))})
    assert "works across" in Batching.of(layoutc.read(source)).axes.why_fixed


def test_a_constant_that_grows_with_the_batch_is_followed_in_little_memory():
    net = OnnxWriter()
    graph = layoutc.read(source := net.model({"y": beside_a_grid(net)}))
    tracemalloc.start()
    batching = Batching.of(graph, [5])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6
    inputs = {"x": normal(5, 2, 300, 300)}
    assert_matches(interpret(batching.graphs[0][1], inputs), OnnxRuntime(source).run(inputs))


def test_a_caffe_net_is_judged_at_any_batch(tmp_path):
    text = nets.one_layer("Reshape", "reshape_param { shape { dim: [2, -1] } }", [normal(1, 6)])
    assert Batching.of(nets.read(tmp_path, text)).axes.why_fixed
    text = nets.one_layer("Reshape", "reshape_param { shape { dim: [0, 2, -1] } }", [normal(1, 6)])
    assert Batching.of(nets.read(tmp_path, text), [5]).graphs[0][1].outputs["y0"].shape == (5, 2, 3)


def test_a_resized_random_graph_does_the_same_to_each_batch():
    proved = 0
    for seed in range(150):
        graph = layoutc.read(RandomGraph(seed).model())
        ((size, _),), axes = (own := Batching.of(graph)).graphs, own.axes
        if axes.why_fixed:
            continue
        proved += 1
        double = Batching.of(graph, [2 * size]).graphs[0][1]
        inputs = random_inputs(double)
        for name in inputs.keys() - axes.inputs.keys():
            assert inputs[name].shape == graph.inputs[name].shape
        halves = [
            interpret(graph, inputs | {k: np.split(inputs[k], 2)[at] for k in axes.inputs})
            for at in (0, 1)
        ]
        actual = interpret(double, inputs)
        for name, axis in axes.outputs.items():
            expected = np.concatenate([half[name] for half in halves], axis)
            np.testing.assert_allclose(actual[name], expected, 1e-6, 1e-6, err_msg=str(seed))
    assert proved > 50


def test_an_open_batch_stays_at_one_if_a_pass_needs_its_size():
    def counting(graph):
        range(graph.inputs["x"].shape[0])
        return graph

    model = layoutc.compile(mixer("works across"), pipeline=STANDARD.then(counting))
    assert model.run({"x": normal(1, 3, 4)})["y"].shape == (1, 3, 4)
    with pytest.raises(layoutc.LayoutcError, match="must be known at compile time"):
        model.run({"x": normal(2, 3, 4)})


def test_a_squeeze_that_is_read_at_a_larger_batch_still_takes_others():
    net = OnnxWriter()
    source = net.model({"y": net.Softmax(net.Squeeze(net.input("x", ["n", 3, 1])))})
    model = layoutc.compile(layoutc.read(source, shapes={"x": (4, 3, 1)}), batch=[4, 8])
    for count in (2, 4, 11):
        inputs = {"x": normal(count, 3, 1)}
        assert_matches(model.run(inputs), OnnxRuntime(source).run(inputs))
    with pytest.raises(layoutc.LayoutcError, match="!= 1"):
        model.run({"x": normal(1, 3, 1)})
