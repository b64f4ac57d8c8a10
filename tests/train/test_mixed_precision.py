"""Training in 16 bits on CUDA, with weights in float32."""

import numpy as np
import onnx
import pytest

import layoutc
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.train.checkpoints import Checkpoint
from layoutc.train.loss_scale import LossScale
from tests.networks.small import filters
from tests.support import assert_matches, normal
from tests.train import solvers
from tests.train.test_trainer import initializers

X, Y = normal(8, 8, 6, 6), np.arange(8)


def classifier():
    net = OnnxWriter()
    x = net.Tanh(net.Conv(net.input("x", ["n", 8, 6, 6]), filters(16, 8, 3, 3), normal(16) / 9))
    x = net.Tanh(net.Conv(x, filters(8, 16, 3, 3)))
    return net.model({"y": net.Gemm(net.Flatten(x), filters(8, 32), transB=1)})


def changes(trainer, model, folder):
    trainer.save(folder / "net.onnx")
    learned = initializers(onnx.load(folder / "net.onnx"))
    return {name: learned[name] - first for name, first in initializers(model).items()}


@pytest.mark.parametrize(
    ("precision", "arch"),
    [
        ("bf16", "sm_80"),
        *(
            pytest.param(*x, marks=pytest.mark.sweep)
            for x in (("fp16", "sm_75"), ("tf32", "sm_80"), ("bf16", "sm_90a"), ("fp16", "sm_90a"))
        ),
    ],
)
def test_steps_too_small_for_16_bits_add_up_in_the_weights(tmp_path, cuda, precision, arch):
    cuda(precision, arch)
    results = []
    for where in ({}, {"target": f"cuda:{arch}", "precision": precision}):
        trainer = layoutc.Trainer(classifier(), batch=8, base_lr=1e-4, momentum=0.5, **where)
        for _ in range(3):
            trainer.step(X, Y)
        results.append(changes(trainer, classifier(), tmp_path))
    assert max(np.abs(x).max() for x in results[0].values()) < 2**-11 * 0.5
    assert_matches(*results[::-1], TOLERANCES[precision])
    kernels = [
        x.signature for entry in trainer._engine.library.entries.values() for x in entry.kernels
    ]
    assert precision == "tf32" or any(precision.replace("fp", "f") in x for x in kernels)


def regression():
    net = OnnxWriter()
    x = net.MatMul(net.input("x", ["n", 8]), normal(8, 8) / 3)
    return net.model({"y": net.MatMul(x, normal(8, 8, seed=1) / 3)})


def test_float16_s_loss_is_scaled_as_far_as_it_can_be(tmp_path, cuda):
    cuda("fp16")
    options = {"batch": 8, "loss": "euclidean", "base_lr": 0.05}
    trainer = layoutc.Trainer(regression(), target="cuda:sm_80", precision="fp16", **options)
    trainer.checkpoint(tmp_path / "start")

    x, y = normal(8, 8, seed=2), normal(8, 8, seed=3) * 30
    losses = [trainer.step(x, y) for _ in range(3)]
    assert losses == [losses[0]] * 3, "a step that overflows is skipped"
    trainer.checkpoint(tmp_path / "skipping")
    assert Checkpoint.read(tmp_path / "skipping").state["loss scales"] == [[2**13, 0]]
    losses = [trainer.step(x, y) for _ in range(4)]
    assert losses[-1] < losses[0]
    trainer.resume(tmp_path / "skipping")
    assert [trainer.step(x, y) for _ in range(4)] == losses

    trainer.resume(tmp_path / "start")
    trainer._engine.write("weights/constant1", np.zeros((8, 8), np.float32))
    trainer.step(x, y := y * 1e-9)
    expected = 0.05 / 8 * (x @ normal(8, 8) / 3).T @ y
    assert not np.float16(y / 8).any(), "unscaled, every error would round to 0"
    assert_matches(
        {"w": trainer._engine.read("weights/constant1")}, {"w": expected}, TOLERANCES["fp16"]
    )


def test_the_scale_grows_again():
    scale = LossScale()
    for has_overflowed in [True, *[False] * 1999, True, *[False] * 2000]:
        scale.note(has_overflowed)
    assert scale == LossScale(2**15, 0)


@pytest.mark.sweep
def test_the_command(cli, tmp_path, cuda):
    cuda("fp16")
    results = []
    for options in (["--target=cpu"], ["--target=cuda:sm_80", "--precision=fp16"]):
        solvers.write(tmp_path, solvers.RANDOM, max_iter=1, base_lr=0.01)
        assert cli("train", "solver.prototxt", *options, cwd=tmp_path).returncode == 0
        results.append(solvers.weights(tmp_path / "solver_iter_1.caffemodel"))
    assert_matches(*({k: x[k] for k in ("conv/0", "fc/0")} for x in results), TOLERANCES["fp16"])
