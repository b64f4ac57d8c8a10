"""The example's language model: sampled softmax, unrolled steps, and gradients by rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from examples import language_model as example
from layoutc.building.network import Network
from layoutc.building.trainable import SEED
from layoutc.codegen import Destination, write_variants
from layoutc.ir import DType, Graph, interpret
from layoutc.ops import Gather, MatMul, Pad
from layoutc.train.communicator import Communicator
from layoutc.train.entry_points import EntryPoints
from layoutc.train.graphs import GradientSharing, StepGraphs
from layoutc.train.objective import Objective
from layoutc.train.onnx_nets import Feeding, nets_of, own_copy
from layoutc.train.resources import ResourceOptions
from layoutc.train.rules import UpdateRule
from layoutc.train.sampled_softmax import _log_uniform
from layoutc.train.storage import as_stored, storage_orders
from tests.support import normal

TINY = example.Sizes(words=300, width=8, state=16, samples=24, batch=4, steps=5, dropout=0)


def nets_for(folder, sizes, with_weights=True):
    example.write_model(path := folder / "model.onnx", sizes, with_weights=with_weights)
    model, _ = own_copy(path)
    feeding = Feeding(sizes.batch, carried=example.trainer_options(sizes)["carry"])
    return nets_of(model, feeding, Objective("softmax", -1, None, sizes.samples), path=path)[0]


def drawn_classes(graph, count, seed):
    (drawn,) = {
        x.inputs[1]
        for x in graph.nodes
        if isinstance(x.op, Gather) and x.inputs[1].shape == (count, 1)
    }
    needed = Graph(graph.nodes, {"drawn": drawn}).pruned()
    inputs = {name: np.zeros(x.shape) for name, x in needed.inputs.items()}
    return interpret(needed, inputs | {SEED: np.array(seed, np.uint32)})["drawn"][:, 0]


def scorer(kind, classes=40):
    """Its last layer as exporters write it, with the classes along the axis that it gives."""
    net, table, bias = OnnxWriter(), normal(classes, 6, seed=1) / 2, normal(classes, seed=2)
    x = net.input("x", ["n", 3, 6])
    if kind == "gemm":
        rows = net.Gemm(net.Reshape(x, np.int64([-1, 6])), table, bias, transB=1)
        return net.model({"y": net.Softmax(net.Reshape(rows, np.int64([-1, 3, classes])))}), -1
    by_time = net.Add(bias, net.MatMul(net.Transpose(x, perm=[1, 0, 2]), table.T.copy()))
    by_time = net.LogSoftmax(by_time) if kind == "log_softmax" else by_time
    return net.model({"y": net.Transpose(by_time, perm=[1, 2, 0])}), 1


@pytest.mark.parametrize("kind", ["gemm", "matmul", "log_softmax"])
def test_the_sampled_loss_and_its_step(kind):
    model, axis = scorer(kind)
    nets, _ = nets_of(model, Feeding(2), Objective("softmax", axis, -1, 16))
    x, y = normal(2, 3, 6), np.array([[0, 39, -1], [1, 0, 7]])
    weights = {name: own.initial for name, own in nets.parameters.items()}
    given = {"data/x": x, "labels": np.float32(y), SEED: np.array(5, np.uint32)}
    drawn = drawn_classes(nets.training, 16, 5)
    assert 0 in drawn, "a label is drawn too, and must not count twice"

    scores = (x @ normal(40, 6, seed=1).T / 2 + normal(40, seed=2))[y >= 0]
    labels, expected = y[y >= 0], 16 * np.log((drawn + 2) / (drawn + 1)) / math.log(41)
    own = np.exp(scores[range(5), labels])
    others = (np.exp(scores[:, drawn]) / expected * (drawn != labels[:, None])).sum(1)
    loss = interpret(nets.training, weights | given)["loss"]
    assert loss == pytest.approx(np.log(1 + others / own).mean(), 1e-6)

    stored = as_stored(nets.training, storage_orders(nets.training))
    step = StepGraphs(stored, nets.parameters, UpdateRule("AdaGrad")).fused().pruned()
    whole = {
        x.op.mnemonic
        for x in step.nodes
        if any(t.dtype.is_float and 40 in t.shape for t in x.types)
    }
    assert whole == {"input", "scatter_in_place"}


def test_classes_are_drawn_by_zipf_s_law():
    nets, _ = nets_of(scorer("gemm")[0], Feeding(1), Objective("softmax", -1, None, 100_000))
    counts = np.bincount(drawn_classes(nets.training, 100_000, 1))
    expected = 100_000 * np.diff(np.log(np.arange(1, 42))) / math.log(41)
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected)).all()


def test_the_extreme_draws_are_the_first_class_and_the_last():
    """They index the table unchecked."""
    net, counts = Network(), (2, 1000, 793_471, 2**24)
    bits = net.input("bits", (2,), DType.u32)
    graph = net.finish({str(n): net.map(partial(_log_uniform, n), bits) for n in counts})
    drawn = layoutc.compile(graph).run({"bits": np.uint32([0, 2**32 - 1])})
    assert [list(x) for x in drawn.values()] == [[0, n - 1] for n in counts]


def test_evaluation_takes_all_classes_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr("layoutc.train.sampled_softmax._CHUNK_SCORES", 12 * 15)
    model, x = scorer("matmul")[0], normal(6, 3, 6)
    scores = OnnxRuntime(model).run({"x": x})["y"]
    y = np.where(np.arange(18).reshape(6, 3) % 3, scores.argmax(1), np.arange(6)[:, None] * 7 - 1)
    trainer = layoutc.Trainer(model, batch=4, ignore_label=-1, sampled_classes=5, base_lr=1)
    own = np.take_along_axis(scores, y[:, None], 1)[:, 0]
    losses, hits = np.log(np.exp(scores).sum(1)) - own, scores.argmax(1) == y
    expected = {"loss": losses[y >= 0].mean(), "accuracy": hits[y >= 0].mean()}
    assert trainer.evaluate([(x, y)]) == pytest.approx(expected, 1e-5)


def test_scores_of_no_dense_layer_cannot_be_sampled():
    net = OnnxWriter()
    model = net.model({"y": net.Relu(net.MatMul(net.input("x", ["n", 3]), normal(3, 9)))})
    with pytest.raises(layoutc.LayoutcError, match="straight from a dense layer"):
        layoutc.Trainer(model, batch=2, sampled_classes=4, base_lr=1)


def test_more_classes_than_a_label_can_name_are_refused():
    net = OnnxWriter()
    model = net.model({"y": net.Mul(net.input("x", ["n", 2**24 + 1]), net.input("w", ["n", 1]))})
    with pytest.raises(layoutc.LayoutcError, match="16,777,217 classes, and the limit"):
        nets_of(model, Feeding(1), Objective())


def test_an_unrolled_loop_takes_its_weights_gradients_over_all_steps_at_once(tmp_path):
    nets = nets_for(tmp_path, replace(TINY, layers=1))
    step = StepGraphs(nets.training, nets.parameters, UpdateRule("AdaGrad")).fused().pruned()
    depths = [
        x.inputs[0].shape[1] for x in step.nodes if x.op == MatMul() and x.output.shape == (8, 64)
    ]
    assert depths == [TINY.steps * TINY.batch] * 2
    assert not any(isinstance(node.op, Pad) for node in step.nodes)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("samples", [0, 24])
def test_it_follows_pytorch_for_100_steps(tmp_path, samples):
    from bench.torch_language_model import TorchLanguageModel

    sizes = replace(TINY, samples=samples)
    graph, path = nets_for(tmp_path, sizes).training, tmp_path / "model.onnx"
    weights = {
        x.name: onnx.numpy_helper.to_array(x).copy() for x in onnx.load(path).graph.initializer
    }
    peer = TorchLanguageModel(sizes, weights)
    trainer = layoutc.Trainer(path, **example.trainer_options(sizes))
    words = np.arange(1, 5)[:, None] * np.arange(100 * 5 + 1) % 23
    batches = [(words[:, at : at + 5], words[:, at + 1 : at + 6]) for at in range(0, 500, 5)]
    expected = []
    for step, batch in enumerate(batches):
        (seed,) = np.random.SeedSequence((0, 0, step)).generate_state(1)
        expected.append(peer.step(*batch, drawn_classes(graph, samples, seed) if samples else None))
    assert expected[-1] < expected[0] * 0.6
    assert [trainer.step(*batch) for batch in batches] == pytest.approx(expected, 1e-3)
    assert math.exp(trainer.evaluate(batches[:4])["loss"]) == pytest.approx(
        peer.perplexity(batches[:4]), 1e-3
    )


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("precision", "split"),
    [("fp32", None), ("bf16", None), ("fp32", "depth:cuda:0=0.5"), ("fp16", "cuda:0,cuda:1")],
)
def test_on_the_stand_in_it_has_the_losses_of_the_cpu(tmp_path, driver, precision, split):
    sizes = replace(TINY, layers=1, steps=3, dropout=0.1)
    example.write_model(path := tmp_path / "model.onnx", sizes)
    words, losses = np.arange(1, 5)[:, None] * np.arange(13) % 23, []
    batches = [(words[:, at : at + 3], words[:, at + 1 : at + 4]) for at in range(0, 12, 3)]
    on_gpus = {"target": "cuda:sm_80", "precision": precision, "place": split and {"*": split}}
    with driver.configured(devices=2, capability=80):
        for where in ({}, on_gpus):
            trainer = layoutc.Trainer(path, **example.trainer_options(sizes), **where)
            losses.append([*(trainer.step(*x) for x in batches), trainer.evaluate(batches)["loss"]])
    assert losses[1] == pytest.approx(losses[0], TOLERANCES[precision])


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "precision"), [("cuda:sm_80", "fp32"), ("cuda:sm_90a", "bf16")])
def test_the_real_sizes_compile_for_cuda(tmp_path, target, precision):
    nets = nets_for(tmp_path, example.SIZES["real"], with_weights=False)
    resources = ResourceOptions(target, precision=precision).resources(Communicator())
    rule = UpdateRule("AdaGrad", clip_gradients=1)
    entries = EntryPoints(nets, rule, resources, GradientSharing(0, 8, overlaps=True))
    write_variants([entries.library], Destination(tmp_path / "model.so", "model"))
    weights = sum(4 * math.prod(x) for x in example.weight_shapes(example.SIZES["real"]).values())
    memory = entries.report().memory["cuda"]
    assert 2 * weights < memory.state < memory.total < 40e9
    assert sum(x.nbytes for x in entries.gradients.values()) < weights / 4, "rows, and not tables"
    assert len(entries.buckets) > 2
