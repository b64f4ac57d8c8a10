from pathlib import Path

import numpy as np
import onnx
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.cli.plugins import pipeline_with
from tests.networks.small import filters
from tests.support import assert_matches, assert_matches_onnxruntime, cli, normal

EXAMPLES = Path(__file__).parents[2] / "examples" / "passes"


@pytest.mark.parametrize("pad", [0, 2])
def test_normalisation_folds_into_the_first_conv_whatever_its_padding(pad):
    net, (mean, deviation) = OnnxWriter(), np.float32([[3, -2, 1], [0.5, 2, 4]]).reshape(2, 3, 1, 1)
    x = net.Div(net.Sub(net.input("x", [2, 3, 9, 8]), mean), deviation)
    y = net.Conv(x, filters(16, 3, 3, 3), normal(16), pads=[pad] * 4, strides=[2, 1])
    model, pipeline = (
        net.model({"y": net.Relu(y)}),
        pipeline_with([f"{EXAMPLES}/fold_normalisation.py:pipeline"]),
    )
    assert "elementwise" in assert_matches_onnxruntime(model).algorithms
    assert "elementwise" not in assert_matches_onnxruntime(model, pipeline=pipeline).algorithms


def test_an_activation_is_replaced_from_the_command_line(tmp_path):
    net, x = OnnxWriter(), normal(50) * 4
    onnx.save(net.model({"y": net.Sigmoid(net.input("x", [50]))}), tmp_path / "net.onnx")
    done = cli(
        "compile", "net.onnx", "--pass", f"{EXAMPLES}/hard_sigmoid.py:hard_sigmoid", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert_matches(
        layoutc.load(tmp_path / "net.so").run({"x": x}), {"y": np.clip(x / 6 + 0.5, 0, 1)}
    )


@pytest.mark.parametrize("layout", ["auto", "nhwc"])
def test_a_new_op_runs_on_its_own_kernel(target, layout):
    net, pipeline = OnnxWriter(), pipeline_with([f"{EXAMPLES}/two_way_softmax.py:pipeline"])
    y = net.Softmax(net.Conv(net.input("x", [2, 5, 7, 21]), filters(2, 5, 1, 1)), axis=1)
    result = assert_matches_onnxruntime(
        net.model({"y": y}), target=target, pipeline=pipeline, layout=layout
    )
    assert "two_way" in result.algorithms


def test_an_installed_package_gives_a_pass(tmp_path, monkeypatch):
    (tmp_path / "my_passes.py").write_text("def tidy(graph):\n    return graph\n")
    (info := tmp_path / "my_passes-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-passes\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[layoutc.passes]\nmine = my_passes:tidy\n")
    monkeypatch.syspath_prepend(tmp_path)
    names = pipeline_with(["mine"]).names
    assert names[names.index("tidy") + 1] == "fold-padding"
    with pytest.raises(layoutc.LayoutcError, match=r"an installed pass \(mine\), not 'yours'"):
        pipeline_with(["yours"])


@pytest.mark.parametrize(
    ("reference", "phrase"),
    [
        ("missing.py:name", "is not a Python file"),
        ("hard_sigmoid.py:name", "defines no 'name'"),
        ("hard_sigmoid.py:SIGMOID", "a pass is a function"),
    ],
)
def test_a_wrong_reference(reference, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        pipeline_with([f"{EXAMPLES}/{reference}"])
