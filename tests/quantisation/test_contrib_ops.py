"""onnxruntime's own quantised ops, against onnxruntime."""

import numpy as np
import pytest

import layoutc
from bench import quantisers
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.passes.checks import after_standard_passes
from tests.quantisation.networks import relative_rms, weights
from tests.support import assert_matches, compiled, normal, random_inputs

MICROSOFT = {"domain": "com.microsoft"}
X, Y = (np.float32(0.05), np.uint8(120)), (np.float32(0.07), np.uint8(101))
UNIT = np.float32(1 / 256), np.uint8(0)


def levels(*shape, dtype=np.uint8, high=64):
    """Weights this small cannot make onnxruntime's sums saturate."""
    low = -high if dtype is np.int8 else 0
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return np.abs(normal(*shape)) / 100 + np.float32(1e-3)


def by_column(count):
    return scales(count), np.zeros(count, np.int8)


OPS = {
    "QLinearAdd": ((2, 5, 3), lambda x: (x, *X, levels(5, 1), *Y, *Y), {}),
    "QLinearMul": ((2, 5, 3), lambda x: (x, *X, x, *Y, *Y), {}),
    "QLinearSigmoid": ((2, 50), lambda x: (x, *X, *UNIT), {}),
    "QLinearLeakyRelu": ((2, 50), lambda x: (x, *X, *Y), {"alpha": 0.2}),
    "QLinearSoftmax": ((2, 4, 3), lambda x: (x, *X, *UNIT), {"axis": 1, "opset": 11}),
    "QLinearAveragePool": (
        (1, 6, 5, 3),
        lambda x: (x, *X, *Y),
        {"kernel_shape": [3, 3], "pads": [1] * 4, "channels_last": 1},
    ),
    "QLinearGlobalAveragePool": ((2, 6, 5, 3), lambda x: (x, *X, *Y), {}),
    "QLinearConcat": ((2, 5), lambda x: (*Y, x, *X, x, *Y, levels(2, 3), *X), {"axis": -1}),
    "QLinearWhere": ((2, 5), lambda x: (normal(2, 5) > 0, x, *X, levels(2, 5), *Y, *Y), {}),
    "QGemm": (
        (4, 12),
        lambda x: (
            x,
            *X,
            levels(7, 12, dtype=np.int8),
            *by_column(7),
            levels(7, dtype=np.int32) * 50,
            *Y,
        ),
        {"transB": 1, "alpha": 0.5},
    ),
    "MatMulIntegerToFloat": (
        (2, 4, 12),
        lambda x: (x, levels(12, 7, dtype=np.int8), X[0], scales(7), X[1], "", normal(7)),
        {},
    ),
    "QAttention": (
        (2, 5, 8),
        lambda x: (x, levels(8, 24, dtype=np.int8), normal(24), X[0], np.float32(0.002), "", X[1]),
        {"num_heads": 2},
    ),
}


def one_node(op, inputs, shape, dtype, **attributes):
    net = OnnxWriter(21)
    model = net.model(
        {"y": net.node(op, *inputs(net.input("x", shape, dtype)), **MICROSOFT, **attributes)[0]}
    )
    model.graph.output[0].ClearField("type")
    return model


def through_the_passes(model, inputs):
    return interpret(after_standard_passes(layoutc.read(model)), inputs)


@pytest.mark.parametrize("op", OPS)
def test_ops_of_levels(op):
    shape, inputs, attributes = OPS[op]
    model, feeds = (
        one_node(op, inputs, shape, np.uint8, **attributes),
        {"x": levels(*shape, high=256)},
    )
    actual, expected = through_the_passes(model, feeds), OnnxRuntime(model).run(feeds)
    if expected["y"].dtype.kind == "f":
        assert_matches(actual, expected)
    else:  # a tie may go either way
        assert actual["y"].dtype == expected["y"].dtype
        assert np.abs(actual["y"].astype(int) - expected["y"]).max() <= 1
        assert (actual["y"] == expected["y"]).mean() > 0.8


def test_dynamic_quantize_matmul():
    def inputs(x):
        return x, levels(12, 7, dtype=np.int8), *by_column(7), normal(7)

    model, feeds = (
        one_node("DynamicQuantizeMatMul", inputs, (3, 12), np.float32),
        {"x": normal(3, 12)},
    )
    assert_matches(through_the_passes(model, feeds), OnnxRuntime(model).run(feeds))


@pytest.mark.parametrize(
    ("bits", "k", "zeros"),
    [(4, 96, None), (4, 96, "packed"), (4, 72, "float"), (8, 64, "packed"), (2, 64, None)],
)
def test_matmul_n_bits_keeps_its_weights_narrow(bits, k, zeros):
    n, blocks = 21, -(-k // 32)
    zero = {
        None: "",
        "packed": levels(n, -(-blocks * bits // 8), high=256),
        "float": normal(n, blocks),
    }

    def inputs(x):
        return (
            x,
            levels(n, blocks, 4 * bits, high=256),
            scales(n, blocks),
            zero[zeros],
            "",
            normal(n),
        )

    attributes = {"K": k, "N": n, "bits": bits, "block_size": 32}
    model, feeds = (
        one_node("MatMulNBits", inputs, (2, 3, k), np.float32, **attributes),
        {"x": normal(2, 3, k)},
    )
    result = compiled(model)
    assert result.algorithms == ["narrow_dense"]
    assert_matches(result.model.run(feeds), OnnxRuntime(model).run(feeds))


@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(target, has_zeros):
    def inputs(x):
        return levels(9, 24, high=256), x, scales(9, 3), *[levels(9, 2, high=256)] * has_zeros

    model = one_node("GatherBlockQuantized", inputs, (2, 2), np.int64, block_size=16)
    feeds = {"x": np.array([[8, 0], [-2, 3]])}
    assert_matches(compiled(model, target).model.run(feeds), OnnxRuntime(model).run(feeds))


@pytest.mark.parametrize("by_channel", [False, True])
def test_a_dynamically_quantised_lstm_is_near_the_float_one(by_channel):
    net = OnnxWriter()
    y = net.LSTM(net.input("x", [5, 2, 6]), weights(1, 32, 6), weights(1, 32, 8), hidden_size=8)
    source = net.model({"y": y})
    model = quantisers.dynamically(source, per_channel=by_channel)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in model.graph.node}
    feeds = random_inputs(layoutc.read(model))
    assert (
        relative_rms(through_the_passes(model, feeds)["y"], OnnxRuntime(source).run(feeds)["y"])
        < 0.02
    )
