import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import layoutc
from bench.corpus import MODELS
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.codegen.cpu.kernels import pooling
from layoutc.compiler import Compiler
from layoutc.insight.verification import verify_model
from tests.corpus import corpus_path
from tests.networks.small import odd_network
from tests.support import cli, normal

HARD_SIGMOID = Path(__file__).parents[2] / "examples/passes/hard_sigmoid.py:hard_sigmoid"


def test_a_right_model_passes_and_a_pass_that_changes_it_is_named(tmp_path):
    onnx.save(odd_network(batch=1), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", normal(1, 3, 45, 37))
    done = cli("verify", "net.onnx", "--input", "x=x.npy", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert all(0 < x["from_onnxruntime"] < 1e-4 for x in json.loads(done.stdout)["outputs"])

    done = cli("verify", "net.onnx", "--pass", HARD_SIGMOID, cwd=tmp_path)
    assert done.returncode == 1
    assert "'features': WRONG" in done.stdout
    assert (
        "hard-sigmoid changes the results. The first layer that diverges is 'sigmoid" in done.stdout
    )


def test_a_wrong_kernel_is_found(monkeypatch):
    right = pooling.pooled

    def wrong(op, *arguments):
        return right(op, *arguments) * (1.01 if op.kind == "mean" else 1)

    monkeypatch.setattr(pooling, "pooled", wrong)
    verdict = verify_model(layoutc.read(odd_network(batch=1)), Compiler(target_named("cpu")), {})
    assert not verdict.is_right
    assert "diverges is 'averagepool" in verdict.culprit


def test_nan_and_infinity_must_stand_where_the_reference_has_them():
    net = OnnxWriter()
    graph = layoutc.read(net.model({"y": net.Log(net.input("x", [3]))}))
    given = {"x": np.float32([-1, 0, 2])}
    assert verify_model(graph, Compiler(target_named("cpu")), given).is_right


@pytest.mark.sweep
@pytest.mark.parametrize("entry", MODELS, ids=lambda entry: entry.name)
def test_it_does_not_cry_wolf_on_uniform_noise(entry):
    model, path = entry.load(corpus_path(), logits=False), corpus_path("onnx", f"{entry.name}.onnx")
    graph = layoutc.read(model, shapes=entry.shapes_for(model))
    verdict = verify_model(graph, Compiler(target_named("cpu")), {}, path)
    assert verdict.is_right, verdict
