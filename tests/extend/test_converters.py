import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.errors import ModelError, UsageError
from layoutc.extend import Arg, Elementwise, Reduce, converts
from layoutc.frontends.onnx import custom, layer, schemas
from layoutc.ir import interpret
from tests.support import assert_matches, normal

EXAMPLE = Path(__file__).parents[2] / "examples" / "passes" / "custom_op.py"


@pytest.fixture(autouse=True)
def forgetting_converters():
    tables = layer.CONVERTERS, schemas.DECLARATIONS
    before = [dict(table) for table in tables]
    yield
    custom.REGISTERED.clear()
    for table, old in zip(tables, before, strict=True):
        table.clear()
        table.update(old)


def model_of(op, *inputs, domain="com.example", results=1, **attributes):
    net = OnnxWriter()
    x = net.input("x", ["batch", 6])
    names = net.node(op, x, *inputs, domain=domain, results=results, **attributes)
    return net.model({f"y{at}": name for at, name in enumerate(names)})


@pytest.mark.parametrize("command", ["compile", "explain", "verify"])
def test_the_example_is_registered_from_the_command_line(command, tmp_path, cli):
    onnx.save(model_of("ScaledResidual", "x", scale=0.5), tmp_path / "net.onnx")
    refused = cli(command, "net.onnx", cwd=tmp_path)
    assert "com.example.ScaledResidual" in refused.stderr
    assert "layoutc.extend.converts" in refused.stderr
    (tmp_path / "mine.py").write_text(EXAMPLE.read_text())
    done = cli(command, "net.onnx", "--pass", "mine.py:scaled_residual", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    if command == "compile":
        x = normal(1, 6)
        actual = layoutc.load(tmp_path / "net.so").run({"x": x})
        assert_matches(actual, {"y0": x + 0.5 * np.tanh(x)})


def test_a_converter_s_complaint_names_the_node():
    runpy.run_path(EXAMPLE)
    with pytest.raises(ModelError, match="'scaledresidual0': it has no attribute gain"):
        layoutc.read(model_of("ScaledResidual", "x", gain=2.0))


@pytest.mark.parametrize(("domain", "op"), [("org.mine", "Relu"), ("", "Mine"), ("", "Relu")])
def test_a_converter_gets_plain_attributes_and_may_give_several_results(domain, op):
    @converts(domain, op)
    def convert(layer):
        x, absent, weights = layer.inputs
        assert absent is None
        assert weights.constant.shape == (6,)
        assert layer.attributes["kinds"] == ["sum", "max"]
        shift = layer.constant(layer.attributes["shift"])
        shifted = layer.add(Elementwise(Arg(0) + Arg(1)), x, shift)
        return [layer.add(Reduce((1,), kind), shifted) for kind in layer.attributes["kinds"]]

    x, shift = normal(3, 6), normal(1, 6)
    attributes = {"kinds": ["sum", "max"], "shift": onnx.numpy_helper.from_array(shift)}
    model = model_of(op, "", normal(6), domain=domain, results=2, **attributes)
    actual = interpret(layoutc.read(model, shapes={"batch": (1, 4)}), {"x": x})
    expected = (reduce(x + shift, 1, keepdims=True) for reduce in (np.sum, np.max))
    assert_matches(actual, dict(zip(("y0", "y1"), expected, strict=True)))


def test_a_converter_that_gives_no_value_is_named():
    converts("com.example", "Mine")(lambda layer: None)
    with pytest.raises(ModelError, match="'mine0': its converter must give a Value"):
        layoutc.read(model_of("Mine"))


def test_control_flow_takes_no_converter():
    with pytest.raises(UsageError, match="holds graphs"):
        converts("", "If")
