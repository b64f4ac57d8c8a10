"""Layer norm and RMS norm as one launch."""

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.support import assert_matches, compiled, normal

SWEEP = pytest.mark.sweep


def layer_norm(net, x, width):
    return net.LayerNormalization(x, normal(width), normal(width, seed=1), epsilon=1e-12)


def rms_norm(net, x, width):
    return net.RMSNormalization(x, normal(width))


def spelt_out(net, x, width):
    axes = np.int64([-1])
    centred = net.Sub(x, net.ReduceMean(x, axes))
    variance = net.ReduceMean(net.Pow(centred, np.float32(2)), axes)
    return net.Mul(net.Div(centred, net.Sqrt(net.Add(variance, np.float32(1e-5)))), normal(width))


NORMS = layer_norm, rms_norm, spelt_out


@pytest.mark.parametrize("widths", [(15, 776), pytest.param((2, 64, 130, 4100), marks=SWEEP)])
def test_each_spelling_is_one_launch_with_the_sum_before_it(cuda, widths):
    net, outputs, inputs = OnnxWriter(opset=23), {}, {}
    for width in widths:
        inputs[f"x{width}"] = normal(2, 19, width)
        x = net.input(f"x{width}", [2, 19, width])
        for at, norm in enumerate(NORMS):
            outputs[f"y{width}_{at}"] = norm(net, net.Add(x, normal(19, width, seed=at)), width)
    result = compiled(model := net.model(outputs), cuda())
    assert result.algorithms == ["normalisation"] * len(outputs)
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs))


def test_equal_values_and_a_large_mean_keep_their_digits(cuda):
    net = OnnxWriter(opset=23)
    graph = layoutc.read(net.model({"y": layer_norm(net, net.input("x", [3, 777]), 777)}))
    x = np.stack([np.full(777, 0.1), normal(777) + 100, normal(777)]).astype(np.float32)
    assert_matches(compiled(graph, cuda()).model.run({"x": x}), interpret(graph, {"x": x}))


@pytest.mark.parametrize("precision", ["fp16", pytest.param("bf16", marks=SWEEP)])
def test_between_products_with_rows_at_run_time(cuda, precision):
    net = OnnxWriter(opset=23)
    x = net.input("x", [1, "rows", 40])
    for norm in NORMS:
        x = net.Add(x, net.MatMul(norm(net, x, 40), normal(40, 40) / 8))
    model = net.model({"y": x})
    result = compiled(layoutc.read(model, shapes={"rows": (1, 70)}), cuda(precision))
    assert result.algorithms.count("normalisation") >= len(NORMS)
    for rows in (1, 37, 70):
        inputs = {"x": normal(1, rows, 40)}
        expected = OnnxRuntime(model).run(inputs)
        assert_matches(result.model.run(inputs), expected, TOLERANCES[precision])


@pytest.mark.parametrize("width", [40, pytest.param(50_000, marks=SWEEP)])
def test_it_is_not_fused_if_the_mean_is_returned_or_the_line_too_long(cuda, width):
    net = OnnxWriter(opset=18)
    x = net.input("x", [2, width])
    mean = net.ReduceMean(x, np.int64([1]))
    model = net.model({"y": net.Sub(x, mean)} | ({"mean": mean} if width == 40 else {}))
    result, inputs = compiled(model, cuda()), {"x": normal(2, width) + 1}
    assert "normalisation" not in result.algorithms
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs))
