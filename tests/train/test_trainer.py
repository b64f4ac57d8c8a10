"""Training ONNX models from Python."""

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.building.trainable import Trainable
from tests.networks.small import filters
from tests.support import compiled, normal

LABELS = np.arange(100) % 4
IMAGES = normal(100, 2, 8, 8) + normal(4, 2, 8, 8, seed=1)[LABELS]


def exported():
    """As PyTorch exports a new model: at batch 1, and with equal vectors stored once."""
    net, ones, zeros = OnnxWriter(), np.ones(8, np.float32), np.zeros(8, np.float32)
    ones, zeros = net.constant(ones), net.constant(zeros)
    x = net.Conv(net.Mul(net.input("x", [1, 2, 8, 8]), np.float32(0.5)), filters(8, 2, 3, 3))
    x = net.Relu(net.BatchNormalization(x, ones, zeros, net.Identity(zeros), net.Identity(ones)))
    x = net.Reshape(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), np.int64([1, -1]))
    return net.model(
        {"y": net.Softmax(net.Gemm(net.Dropout(x), filters(4, 72), normal(4), transB=1))}
    )


def initializers(model):
    return {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}


def test_it_learns_resumes_and_writes_onnx(tmp_path):
    def trainer():
        return layoutc.Trainer(
            exported(), batch=16, base_lr=0.05, momentum=0.9, frozen=["constant6"]
        )

    batches, first = layoutc.batches((IMAGES, LABELS), 16, shuffle=True), trainer()
    assert first.evaluate(batches)["accuracy"] < 0.5
    first.fit(batches, 25, checkpoint=tmp_path / "saved")
    first.fit(batches, 60)
    first.save(tmp_path / "first.onnx")
    (second := trainer()).resume(tmp_path / "saved")
    assert second.iteration == 25
    second.fit(batches, 60)
    second.save(tmp_path / "second.onnx")
    assert (tmp_path / "first.onnx").read_bytes() == (tmp_path / "second.onnx").read_bytes()

    onnx.checker.check_model(model := onnx.load(tmp_path / "first.onnx"))
    peer = OnnxRuntime(model)
    classes = np.concatenate([peer.run({"x": x[None]})["y"] for x in IMAGES])
    expected = {"loss": -np.log(classes[range(100), LABELS]).mean(), "accuracy": 1}
    assert first.evaluate(batches) == pytest.approx(expected, abs=1e-5)
    old, new = initializers(exported()), initializers(model)
    assert [k for k, x in old.items() if np.array_equal(x, new[k])] == [
        "constant2",
        "constant4",
        "constant6",
    ]


@pytest.mark.parametrize("loss", ["euclidean", "sigmoid"])
def test_a_step_of_the_other_losses(loss, tmp_path):
    net, weights, x, y = OnnxWriter(), filters(5, 3), normal(4, 5), np.abs(np.tanh(normal(4, 3)))
    scores = net.MatMul(net.input("x", ["n", "features"]), weights)
    last = net.Sigmoid(scores) if loss == "sigmoid" else scores
    model = net.model({"y": net.Unsqueeze(last, np.int64([2]))})
    trainer = layoutc.Trainer(model, batch=2, shape=(5,), loss=loss, base_lr=0.1, iter_size=2)
    z = x @ weights
    each, errors = (z - y) ** 2 / 2, z - y
    if loss == "sigmoid":
        each, errors = np.logaddexp(0, z) - z * y, 1 / (1 + np.exp(-z)) - y
    assert trainer.step(x, y) == pytest.approx(each.sum() / 4, 1e-5)
    trainer.save(tmp_path / "net.onnx")
    learned = initializers(onnx.load(tmp_path / "net.onnx"))["constant0"]
    np.testing.assert_allclose(learned, weights - 0.1 * x.T @ errors / 4, atol=1e-6)
    with pytest.raises(layoutc.LayoutcError, match="y must have shape"):
        trainer.step(x, y[:, :2])


def test_a_last_softmax_is_applied_once():
    net, weights, x, y = OnnxWriter(), filters(3, 5, 1, 1), normal(2, 5, 1, 1), [2, 0]
    scores = net.Conv(net.input("x", x.shape), weights)
    model = net.model({"y": net.Flatten(net.Softmax(scores, axis=1))})
    expected = -np.log(OnnxRuntime(model).run({"x": x})["y"][range(2), y]).mean()
    assert layoutc.Trainer(model, batch=2, base_lr=1).step(x, y) == pytest.approx(expected, 1e-5)
    with pytest.raises(layoutc.LayoutcError, match="softmax runs along another"):
        layoutc.Trainer(net.model({"z": net.Softmax(scores, axis=3)}), batch=2, base_lr=1)


def in_training_mode(*vectors):
    net = OnnxWriter()
    x = net.Gemm(net.input("x", ["n", 5]), filters(5, 3))
    vectors = [*map(net.constant, vectors)] * (4 // len(vectors))
    x = net.node("BatchNormalization", x, *vectors, results=3, training_mode=1)[0]
    return net.model({"y": net.Dropout(x, np.float32(0.5), np.bool_(True))}), vectors


def test_a_model_in_training_mode_is_saved_for_inference(tmp_path):
    model, vectors = in_training_mode(*np.abs(normal(4, 3)))
    trainer = layoutc.Trainer(model, batch=4, base_lr=0.1, loss="euclidean", frozen=vectors[2])
    trainer.step(x := normal(4, 5), y := normal(4, 3))
    trainer.save(tmp_path / "net.onnx")
    outputs = OnnxRuntime(saved := onnx.load(tmp_path / "net.onnx")).run({"x": x})["y"]
    expected = ((outputs - y) ** 2).sum() / 8
    assert trainer.evaluate([(x, y)])["loss"] == pytest.approx(expected, 1e-5)
    old, new = initializers(model), initializers(saved)
    assert [np.array_equal(old[k], new[k]) for k in vectors] == [False, False, True, True]


def test_merged_initializers_give_a_warning():
    model, _ = in_training_mode(np.ones(3, np.float32), np.ones(3, np.float32))
    with pytest.warns(UserWarning, match="export with optimize=False"):
        layoutc.Trainer(model, batch=4, base_lr=0.1)


def test_wrong_data_changes_nothing_and_divergence_needs_a_resume(tmp_path):
    trainer, x, y = layoutc.Trainer(exported(), batch=4, base_lr=0.1), IMAGES[:4], LABELS[:4]
    trainer.checkpoint(before := tmp_path / "before")
    for call, phrase in (
        (lambda: trainer.step(x, y + 1), "label 4 is not a whole number from 0 to 3"),
        (lambda: trainer.step(x * np.nan, y), "x holds a value that is not finite"),
        (lambda: trainer.step(x, 1), "y must have shape"),
        (lambda: trainer.step(x, list("abcd")), "y must be an array of numbers"),
        (lambda: trainer.step(x[:3], y[:3]), "a step takes 4 rows"),
        (lambda: trainer.evaluate([(x, LABELS)]), "x has 4 rows, and y has 100"),
        (lambda: trainer.evaluate((x, y)), "takes pairs"),
        (lambda: trainer.fit(layoutc.batches((x, y), 4), 1, checkpoint="no/such"), "missing"),
    ):
        with pytest.raises(layoutc.LayoutcError, match=phrase):
            call()
    trainer.checkpoint(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == before.read_bytes()

    with pytest.raises(layoutc.LayoutcError, match="the loss is"):
        trainer.step(np.full_like(x, 3e38), y)
    with pytest.raises(layoutc.LayoutcError, match="Resume a checkpoint"):
        trainer.checkpoint(before)
    trainer.resume(before)
    assert trainer.step(x, y) > 0


def test_dropout_is_fair_and_independent():
    net = Trainable({}, is_training=True)
    x = net.input("x", (64, 20, 50))
    model = compiled(net.finish({"a": net.dropout(x, 0.25), "b": net.dropout(x, 0.25)})).model
    runs = (model.run({"x": np.ones(x.shape, "f4"), "seed": np.uint32(seed)}) for seed in (1, 2))
    masks = [mask for run in runs for mask in run.values()]
    assert np.unique(masks) == pytest.approx([0, 4 / 3])
    assert np.mean(masks) == pytest.approx(1, abs=0.005)
    masks += [np.roll(masks[0], 1, axis) for axis in range(3)]
    assert np.abs(np.corrcoef([mask.ravel() for mask in masks]) - np.eye(7)).max() < 0.02


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"lr": 1}, "no setting lr"),
        ({}, "base_lr must be given"),
        ({"base_lr": "fast"}, "wrong type"),
        ({"base_lr": 1, "loss": "hinge"}, "loss must be one of"),
        ({"base_lr": 1, "frozen": ["w"]}, "no weights named 'w'"),
    ],
)
def test_a_wrong_call(options, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.Trainer(exported(), batch=4, **options)
