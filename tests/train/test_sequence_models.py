"""`Trainer` on models with embeddings, recurrent layers, several inputs and carried state."""

import warnings

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.building.network import Network
from layoutc.compiler import Compiler
from layoutc.ops import ScatterInPlace
from layoutc.train.checkpoints import Checkpoint, write_checkpoint
from layoutc.train.engine import Engine
from layoutc.train.graphs import GradientSharing, StepGraphs
from layoutc.train.objective import Objective
from layoutc.train.onnx_nets import Feeding, nets_of
from layoutc.train.resources import Resources
from layoutc.train.rules import UpdateRule
from tests.support import assert_matches, compiled, normal
from tests.train.test_trainer import initializers

WORDS, STEPS, BATCH, HIDDEN = 11, 5, 4, 16
CARRY = {"next_h": "h", "next_c": "c"}
LAYERS = ["constant0", "constant1", "constant2", "constant3", "constant5"]


def language_model():
    net = OnnxWriter()
    words = net.input("words", ["batch", STEPS], np.int64)
    states = [net.input(name, [1, "batch", HIDDEN]) for name in "hc"]
    x = net.Transpose(net.Gather(normal(WORDS, 8), words), perm=[1, 0, 2])
    shapes = (1, 4 * HIDDEN, 8), (1, 4 * HIDDEN, HIDDEN), (1, 8 * HIDDEN)
    weights = (normal(*shape, seed=at) / 4 for at, shape in enumerate(shapes, 1))
    x, h, c = net.node("LSTM", x, *weights, "", *states, results=3, hidden_size=HIDDEN)
    x = net.Transpose(net.Squeeze(x, np.int64([1])), perm=[1, 0, 2])
    scores = net.Softmax(net.MatMul(x, normal(HIDDEN, WORDS, seed=4) / 4))
    return net.model({"scores": scores, "next_h": h, "next_c": c})


def trainer_of(model, **options):
    settings = {"type": "AdaGrad", "base_lr": 0.2, "clip_gradients": 0.5, "ignore_label": -100}
    return layoutc.Trainer(model, batch=BATCH, class_axis=-1, carry=CARRY, **settings | options)


def text(batches):
    """Each row counts up in strides of its own, so the next word follows from the last two."""
    places = np.arange(batches * STEPS + 1)
    rows = np.arange(1, BATCH + 1)[:, None] * places % WORDS
    for start in range(0, batches * STEPS, STEPS):
        x, y = rows[:, start : start + STEPS], rows[:, start + 1 : start + STEPS + 1].copy()
        y[start % BATCH, 1 : start % 4] = -100
        yield x, y


def evaluated_by_onnxruntime(model, batches):
    peer, states, chances = OnnxRuntime(model), np.zeros((2, 1, BATCH, HIDDEN), np.float32), []
    for x, y in batches:
        outputs = peer.run({"words": x, "h": states[0], "c": states[1]})
        states = outputs["next_h"], outputs["next_c"]
        chances += list(outputs["scores"][y >= 0, y[y >= 0]])
    return -np.log(chances).mean()


def test_a_language_model_learns_and_resumes_with_its_state(tmp_path):
    trainer, batches = trainer_of(language_model()), list(text(80))
    assert trainer.trained == LAYERS
    first = evaluated_by_onnxruntime(language_model(), batches[:1])
    assert trainer.step(*batches[0]) == pytest.approx(first, 1e-5)
    for batch in batches[1:70]:
        trainer.step(*batch)
    trainer.checkpoint(tmp_path / "state")
    trainer.save(tmp_path / "model.onnx")
    expected = evaluated_by_onnxruntime(saved := onnx.load(tmp_path / "model.onnx"), batches[:6])
    assert [trainer.evaluate(batches[:6])["loss"] for _ in "12"] == pytest.approx(
        [expected] * 2, 1e-4
    )
    assert expected < first / 4

    losses = [trainer.step(*batch) for batch in batches[70:]]
    trainer.resume(tmp_path / "state")
    assert [trainer.step(*batch) for batch in batches[70:]] == losses
    trainer.resume(tmp_path / "state")
    trainer.reset_state()
    afresh = evaluated_by_onnxruntime(saved, batches[70:71])
    assert trainer.step(*batches[70]) == pytest.approx(afresh, 1e-4)
    assert losses[0] < afresh

    x, y = batches[0]
    assert trainer.step(x, np.full_like(y, -100)) == 0
    for call, phrase in (
        (lambda: trainer.step(x + 7, y), "x holds 11, and its table has 11 rows"),
        (lambda: trainer.step(x, np.full_like(y, -1)), "label -1 is not a whole number"),
        (lambda: trainer.evaluate([(x, np.full_like(y, -100))]), "every label is the ignored one"),
    ):
        with pytest.raises(layoutc.LayoutcError, match=phrase):
            call()
    assert trainer.step(x, y) > 0


def tagger():
    """With two inputs, and an index that the trainer cannot check beforehand."""
    net = OnnxWriter()
    words, weights = net.input("words", ["n"], np.int64), net.input("weights", ["n", "size"])
    x = net.Mul(net.Gather(normal(5, 3), net.Add(words, words)), weights)
    return net.model({"y": net.Sub(net.MatMul(x, normal(3, 2, seed=1)), normal(2, seed=2))})


def test_several_inputs_and_an_embedding_s_update(tmp_path):
    options = {"batch": 3, "loss": "euclidean", "base_lr": 0.1, "shape": {"weights": (3,)}}
    with pytest.warns(UserWarning, match=r"stay frozen.*\['constant2'\]"):
        trainer = layoutc.Trainer(tagger(), **options)
    x, y = {"words": np.int64([1, 0, 1]), "weights": normal(3, 3, seed=3)}, normal(3, 2, seed=4)
    trainer.step(x, y)
    trainer.save(tmp_path / "net.onnx")
    table, matrix, _ = initializers(tagger()).values()
    errors, expected = OnnxRuntime(tagger()).run(x)["y"] - y, table.copy()
    np.subtract.at(expected, 2 * x["words"], 0.1 / 3 * errors @ matrix.T * x["weights"])
    learned = initializers(onnx.load(tmp_path / "net.onnx"))["constant0"]
    np.testing.assert_allclose(learned, expected, atol=1e-6)

    trainer.checkpoint(tmp_path / "state")
    for call, phrase in (
        (lambda: trainer.step(x["words"], y), r"an array for each of \['words', 'weights'\]"),
        (lambda: trainer.step(x | {"weights": y}, y), r"x\['weights'\] must have shape"),
        (lambda: layoutc.batches(x | {"words": [0]}), "differ in their numbers of rows"),
        (lambda: trainer.step(x | {"words": [0, 0, 3]}, y), "index"),
        (lambda: trainer.step(x, y), "Resume a checkpoint"),
    ):
        with pytest.raises(layoutc.LayoutcError, match=phrase):
            call()
    trainer.resume(tmp_path / "state")
    trainer.step(x, y)
    stepped = trainer.evaluate([(x, y)])
    trainer.resume(tmp_path / "state")
    trainer.fit(layoutc.batches((x, y), 3), 2)
    assert trainer.evaluate(layoutc.batches((x, y))) == stepped


def test_an_update_of_rows_equals_that_of_the_table(target):
    """One table is read twice, with repeats. Exposed gradients are dense."""
    net = OnnxWriter()
    words, table = net.input("words", ["n", 3], np.int64), net.constant(normal(50, 20))
    y = net.Mul(net.Gather(table, words), net.Gather(table, net.Neg(words)))
    feeding, rule = Feeding(4), UpdateRule("AdaGrad", clip_gradients=0.5)
    x, labels, results = np.arange(12).reshape(4, 3) % 5, normal(4, 3, 20, seed=1), []
    model = net.model({"y": y})
    for is_dense in (False, True):
        own, _ = nets_of(model, feeding, Objective("euclidean"))
        if not is_dense:
            step = StepGraphs(own.training, own.parameters, rule).fused().pruned()
            whole = [x.op.mnemonic for x in step.nodes if (50, 20) in (t.shape for t in x.types)]
            assert sorted(whole) == ["input"] * 2 + ["scatter_in_place"] * 2
        engine = Engine(
            own, rule, Resources(Compiler(target), 2, 0), GradientSharing() if is_dense else None
        )
        for shift in range(3):
            engine.step(iter([{"data/words": x + shift, "labels": labels}]), 0.1, [0])
        results.append({name: engine.read(name) for name in (*engine.weights, *engine.history)})
    assert_matches(*results)
    is_changed = (results[0]["weights/constant0"] != normal(50, 20)).any(axis=1)
    assert np.flatnonzero(is_changed).tolist() == [*range(7), *range(44, 50)]


def test_a_scatter_in_place_needs_state():
    net = Network()
    indices = net.constant(np.int64([[1]]))
    y = net.add(ScatterInPlace((0,)), net.input("x", (4, 2)), net.input("row", (1, 2)), indices)
    with pytest.raises(layoutc.LayoutcError, match="must replace the state"):
        compiled(net.finish({"y": y}))


def test_a_checkpoint_without_the_embedding_opens(tmp_path):
    """As release 02424a8 wrote them."""
    options = {"batch": 3, "loss": "euclidean", "base_lr": 0.1, "shape": {"weights": (3,)}}
    with warnings.catch_warnings(action="error"):
        trainer = layoutc.Trainer(tagger(), frozen=["constant2"], **options)
    state = {"solver type": "SGD", "sync": "none", "ranks": 1, "seed": 0, "steps": [7]}
    arrays = {"weights/constant1": normal(3, 2, seed=5), "momentum/constant1": normal(3, 2)}
    write_checkpoint(path := tmp_path / "state", state, arrays.items())
    with pytest.warns(UserWarning, match=r"written with \['constant0'\] frozen"):
        trainer.resume(path)
    trainer.checkpoint(tmp_path / "again")
    expected = arrays | {"weights/constant0": normal(5, 3), "momentum/constant0": np.zeros((5, 3))}
    shapes = {name: array.shape for name, array in expected.items()}
    np.testing.assert_equal(dict(Checkpoint.read(tmp_path / "again").arrays(shapes)), expected)
    trainer.step({"words": [0, 1, 2], "weights": normal(3, 3)}, normal(3, 2))
    with pytest.raises(layoutc.LayoutcError, match="Resume it in a new trainer"):
        trainer.resume(path)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"carry": {}}, "besides those that carry= names"),
        ({"carry": {"h": "next_h"}}, "carry maps outputs to inputs"),
        ({"carry": {"next_h": "h", "next_c": "h"}}, "two outputs to one input"),
        ({"carry": {"next_h": "h", "scores": "c"}}, "cannot be carried"),
        ({"class_axis": 1}, "Give class_axis="),
        ({"class_axis": 0}, "class_axis cannot be 0"),
        ({"loss": "sigmoid"}, "are for the softmax loss"),
        ({"shape": {"text": (5,)}}, "a shape is given for 'text'"),
    ],
)
def test_a_wrong_call(options, phrase):
    settings = {"batch": BATCH, "base_lr": 1, "class_axis": -1, "carry": CARRY}
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.Trainer(language_model(), **settings | options)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
def test_an_export_follows_pytorch_for_100_steps(tmp_path):
    import torch

    class LanguageModel(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = torch.nn.Embedding(WORDS, 8)
            self.lstm = torch.nn.LSTM(8, HIDDEN, num_layers=2, batch_first=True)
            self.scores = torch.nn.Linear(HIDDEN, WORDS)

        def forward(self, words, h, c):
            x, states = self.lstm(self.embedding(words), (h, c))
            return self.scores(x), *states

    torch.manual_seed(0)
    peer, batches, states = LanguageModel(), list(text(100)), torch.zeros(2, 2, BATCH, HIDDEN)
    names = {"input_names": ["words", "h", "c"], "output_names": ["scores", *CARRY]}
    example = torch.tensor(batches[0][0]), *states.clone()
    torch.onnx.export(peer, example, tmp_path / "model.onnx", dynamo=False, **names)
    trainer = trainer_of(tmp_path / "model.onnx", base_lr=0.05, delta=1e-4)

    optimizer, expected = torch.optim.Adagrad(peer.parameters(), 0.05, eps=1e-4), []
    for x, y in batches:
        scores, *states = peer(torch.tensor(x), *(state.detach() for state in states))
        loss = torch.nn.functional.cross_entropy(scores.transpose(1, 2), torch.tensor(y))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 0.5)
        optimizer.step()
        expected.append(loss.item())
    assert expected[-1] < expected[0] / 2
    assert [trainer.step(*batch) for batch in batches] == pytest.approx(expected, 1e-3)
