"""Labels, indices and flags must be equal, unless the floats that decide them tie."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import layoutc
from layoutc.codegen import Target, target_named
from layoutc.compiler import Compiler
from layoutc.insight import verification
from layoutc.ir import interpret
from tests.caffe import nets
from tests.onnx.test_structure import parse

# Places 2 and 5 tie for the maximum, but only in float64 is 5 ahead. Place 6 ties with zero.
X = np.float32([[0.3, -0.7, 1, 0.5, -0.2, 1, 1e-7, 0.9]])
CONSTANTS = """<float[8] nudge = {0, 0, 0, 0, 0, 1e-12, 0, 0}, float zero = {0}, int64[1] k = {3},
    float[8] table = {10, 11, 12, 13, 14, 15, 16, 17}, int64 far = {1000000}, float half = {0.5}>"""
TOP = "v, y = TopK (s, k)"
ARG = "i = ArgMax <axis = 1> (s)"
ABOVE = "b = Greater (s, zero)"
COUNT = f"{ABOVE} c = Cast <to = 7> (b) y = ReduceSum (c)"
ROUNDED = "r = Round (s) y = Cast <to = 7> (r)"
LEAKY = f"{ABOVE} h = Mul (s, half) y = Where (b, s, h)"


def model_of(body, result="float"):
    return parse(f"g (float[1, 8] x) => ({result}[] y) {CONSTANTS} {{ s = Add (x, nudge) {body} }}")


@pytest.fixture
def verdict_on(monkeypatch):
    """`verify`'s verdict on a library that gives this answer."""

    def verdict(graph, inputs, answer, file=None):
        ((name, value),) = graph.outputs.items()
        results = {name: np.array(answer, value.type.dtype.numpy).reshape(value.shape)}
        library = SimpleNamespace(run=lambda _: runs.pop() if runs else {})
        runs = [results]
        monkeypatch.setattr(Target, "write_trial", lambda *_: None)
        monkeypatch.setattr(verification, "load", lambda *_, **__: library)
        return verification.verify_model(graph, Compiler(target_named("cpu")), inputs, file)

    return verdict


@pytest.mark.parametrize(
    ("body", "result", "right", "wrong"),
    [
        (TOP, "int64", [[5, 2, 7], [2, 5, 7]], [[5, 2, 3], [5, 7, 2], [4, 2, 7]]),
        (f"{ARG} y = Identity (i)", "int64", [5, 2], [3, 7]),
        (f"{ARG} y = Add (i, far)", "int64", [1000005, 1000002], [1000004]),
        (f"{ARG} y = Gather (table, i)", "float", [15, 12], [13, 15.01]),
        (
            f"{ABOVE} y = Not (b)",
            "bool",
            [[0, 1, 0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 1, 0, 1, 0]],
            [[1, 1, 0, 0, 1, 0, 0, 0]],
        ),
        (COUNT, "int64", [6, 5], [4, 7]),
        (
            ROUNDED,
            "int64",
            [[0, -1, 1, 0, 0, 1, 0, 1], [0, -1, 1, 1, 0, 1, 0, 1]],
            [[0, -1, 0, 0, 0, 1, 0, 1]],
        ),
        (LEAKY, "float", [np.maximum(X, X / 2)], [np.maximum(X, X / 2) * 1.001]),
    ],
)
def test_only_a_tie_may_go_either_way(verdict_on, tmp_path, body, result, right, wrong):
    onnx.save(model_of(body, result), file := tmp_path / "model.onnx")
    for answers, is_right in ((right, True), (wrong, False)):
        for answer in answers:
            verdict = verdict_on(layoutc.read(file), {"x": X}, answer, file)
            assert verdict.is_right == is_right, answer
            assert verdict.outputs[0].from_onnxruntime is not None


@pytest.mark.parametrize(
    ("kind", "settings", "tops"),
    [("ArgMax", "", 1), ("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", 2)],
)
def test_caffes_indices_are_floats_and_must_be_equal_too(
    verdict_on, tmp_path, kind, settings, tops
):
    x = np.zeros((1, 1, 110, 110), np.float32)
    x[0, 0, -1, -2:] = 1, 1 - 1e-7
    graph = nets.read(tmp_path, nets.one_layer(kind, settings, [x], tops), outputs=[f"y{tops - 1}"])
    (answer,) = (np.array(y) for y in interpret(graph, {"x0": x}).values())
    for place, is_right in ((12098, True), (12099, True), (12097, False)):
        answer.flat[-1] = place
        assert verdict_on(graph, {"x0": x}, answer).is_right == is_right, place


def test_a_count_of_many_ties_has_a_range(verdict_on):
    model = parse(f"""
        g (float[1000] s) => (int64[] y) <float zero = {{0}}> {{ {COUNT} }}
    """)
    s = np.float32([1] * 400 + [1e-7, -1e-7] * 100 + [-1] * 400)
    for count, is_right in ((431, True), (590, True), (100, False)):
        assert verdict_on(layoutc.read(model), {"s": s}, count).is_right == is_right, count


def test_the_command_counts_the_ties_of_a_real_library(cli, tmp_path):
    onnx.save(model_of(TOP, "int64"), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", X)
    done = cli("verify", "model.onnx", "--input=x.npy", "--json", cwd=tmp_path)
    (output,) = json.loads(done.stdout)["outputs"]
    assert (output["is_right"], output["allowed"], output["ties"]) == (True, 0, 2)
