"""`--precision bf16`, and where bfloat16 is refused."""

import json

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.compiler import Compiler
from layoutc.ir import DType, from_text, interpret, to_text
from layoutc.ops import Conv
from tests.kernels.harness import assert_close
from tests.networks.small import filters
from tests.passes.checks import parse
from tests.support import assert_matches, compiled, normal


def two_convs(scale=1.0):
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", [1, 8, 9, 7]), filters(24, 8, 3, 3) * np.float32(scale)))
    return net.model({"y": net.Conv(net.MaxPool(x, kernel_shape=[2, 2]), filters(8, 24, 1, 1))})


def test_it_holds_activations_that_float16_cannot(cuda):
    model, inputs = two_convs(scale=1e9), {"x": normal(1, 8, 9, 7)}
    result = compiled(model, cuda("bf16"))
    last = [node for node in result.nodes if isinstance(node.op, Conv)][-1]
    assert {type.dtype for type in last.input_types} == {DType.bf16}
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs), TOLERANCES["bf16"])


@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp16", marks=pytest.mark.sweep)])
def test_padding_that_is_not_finite(cuda, precision):
    net = OnnxWriter()
    x, outputs = net.Relu(net.input("x", [1, 8, 5, 4])), {}
    for fill in (-np.inf, np.inf, np.nan):
        padded = net.Pad(x, np.int64([0, 0, 0, 0, 0, 0, 2, 0]), np.float32(fill))
        pooled = net.MaxPool(padded, kernel_shape=[2, 2], pads=[1] * 4)
        outputs[str(fill)] = net.Conv(pooled, abs(filters(8, 8, 1, 1)))
    graph, inputs = layoutc.read(net.model(outputs)), {"x": normal(1, 8, 5, 4)}
    actual = compiled(graph, cuda(precision)).model.run(inputs)
    for name, expected in interpret(graph, inputs).items():
        assert_close(actual[name], expected, TOLERANCES[precision], name)


def test_its_ir_text_and_weights_can_be_stored(cuda, tmp_path):
    graph, weights = Compiler(cuda("bf16")).optimised(layoutc.read(two_convs())), {}
    text, inputs = to_text(graph, weights), {"x": normal(1, 8, 9, 7)}
    assert "mixed='bf16'" in text
    np.savez(tmp_path / "weights.npz", **weights)
    stored = from_text(text, np.load(tmp_path / "weights.npz"))
    assert to_text(stored) == text
    np.testing.assert_equal(interpret(stored, inputs), interpret(graph, inputs))


def test_it_verifies(cuda, cli, tmp_path):
    onnx.save(two_convs(), tmp_path / "model.onnx")
    flags = "--target", "cuda:sm_80", "--precision", "bf16", "--json"
    done = cli("verify", tmp_path / "model.onnx", *flags)
    assert done.returncode == 0 and json.loads(done.stdout), done.stderr


def test_the_cpu_refuses_it():
    graph = parse("""
        %x = input() {name='x'} : f32[2,3]
        %y = elementwise(%x) {formula=f32(bf16(x0))} : f32[2,3]
        output 'y' = %y
    """)
    with pytest.raises(layoutc.LayoutcError, match="only the CUDA target"):
        compiled(graph)


def test_callers_cannot_be_given_it():
    with pytest.raises(layoutc.LayoutcError, match="cannot be bf16"):
        parse("""
            %x = input() {name='x'} : f32[2,3]
            %y = elementwise(%x) {formula=bf16(x0)} : bf16[2,3]
            output 'y' = %y
        """)


def test_a_cast_to_bfloat16_rounds(cuda):
    net = OnnxWriter()
    narrow = net.Cast(net.input("x", [3]), to=onnx.TensorProto.BFLOAT16)
    model = compiled(net.model({"y": net.Cast(narrow, to=onnx.TensorProto.FLOAT)}), cuda()).model
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -257.5])
    assert model.run({"x": x})["y"].tolist() == [1, 1 + 2**-6, -258]
