import onnxruntime
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.errors import ModelError
from tests.onnx.microsoft.harness import SIZES, Case, floats, integers
from tests.support import assert_matches, compiled, normal

TOKENS = floats("batch", "length", 8)


@pytest.mark.parametrize("residual", ["", floats("batch", 6, 3, 4)], ids=["plain", "residual"])
@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        *((name, []) for name in ("", "Relu", "Sigmoid", "Tanh")),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.1, 0.3]),
    ],
)
def test_fused_conv(activation, numbers, residual):
    attributes = {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 0]}
    attributes |= {"activation": activation or None, "activation_params": numbers or None}
    inputs = [floats("batch", 4, 5, 6), normal(6, 2, 3, 3), normal(6), residual]
    Case("FusedConv", inputs, attributes).check()


def test_a_fused_conv_is_one_kernel(target):
    inputs = [floats("batch", 4, 8, 8), normal(8, 4, 3, 3), normal(8)]
    case = Case("FusedConv", inputs, {"activation": "Relu"})
    result, arrays = compiled(case.read({"batch": 3}), target), case.arrays(SIZES[1])
    assert "elementwise" not in result.algorithms
    assert_matches(result.model.run(arrays), OnnxRuntime(case.model()).run(arrays))


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        *((name, {}) for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, {"alpha": 0.3}) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *(
            (name, {"alpha": 0.3, "beta": 0.7})
            for name in ("HardSigmoid", "ParametricSoftplus", "ScaledTanh")
        ),
        ("Selu", {"alpha": 0.3, "gamma": 0.7}),
    ],
)
def test_fused_gemm(activation, numbers):
    attributes = {"activation": activation, "alpha": 0.5, "beta": 2.0, "transB": 1}
    attributes |= {f"activation_{name}": number for name, number in numbers.items()}
    Case("FusedGemm", [floats("batch", 5), normal(7, 5), normal(7)], attributes).check()


@pytest.mark.parametrize(
    ("left", "right", "flags"),
    [
        (("batch", "length", 5), (5, 3), []),
        (("batch", 5, "length"), ("batch", "keys", 5), ["transA", "transB"]),
        (("length", "batch", 2, 5), ("batch", 2, 5, "keys"), ["transBatchA"]),
        (("length", "batch", 5), ("keys", "batch", 5), ["transBatchA", "transBatchB", "transB"]),
        ((5,), ("batch", 5, "length"), ["transA"]),
    ],
)
def test_fused_matmul(left, right, flags):
    attributes = {"alpha": 0.25, **dict.fromkeys(flags, 1)}
    Case("FusedMatMul", [floats(*left), floats(*right)], attributes).check()


PER_TOKEN = integers("batch", "length", between=(0, 1))
WORDS = integers("batch", "length", between=(0, 10))
EMBEDDINGS = normal(11, 8), normal(12, 8)
SCALE_AND_SHIFT = normal(8), normal(8, seed=1)
WITH_SUM = "y", "", "", "sum"


@pytest.mark.parametrize(
    "case",
    [
        Case("Gelu", [TOKENS]),
        Case("BiasGelu", [TOKENS, normal(8)]),
        Case("FastGelu", [TOKENS]),
        Case("FastGelu", [TOKENS, normal(8)]),
        Case("QuickGelu", [TOKENS]),
        Case("QuickGelu", [TOKENS], {"alpha": 1.0}),
        Case("LayerNormalization", [TOKENS, *SCALE_AND_SHIFT], domain="", opset=11),
        Case("SimplifiedLayerNormalization", [TOKENS, normal(8)], {"epsilon": 0.1}, domain=""),
        Case("SkipLayerNormalization", [TOKENS, floats("length", 8), normal(8)]),
        Case(
            "SkipLayerNormalization",
            [TOKENS, TOKENS, *SCALE_AND_SHIFT, normal(8, seed=2)],
            {"epsilon": 0.1},
            WITH_SUM,
        ),
        Case("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, *SCALE_AND_SHIFT], {}, WITH_SUM),
        Case(
            "EmbedLayerNormalization",
            [WORDS, PER_TOKEN, *EMBEDDINGS, normal(2, 8), *SCALE_AND_SHIFT, PER_TOKEN],
            {"epsilon": 0.1},
            ("y", "count", "sum"),
        ),
        Case(
            "EmbedLayerNormalization",
            [WORDS, "", *EMBEDDINGS, "", *SCALE_AND_SHIFT, "", WORDS],
            outputs=("y", "count"),
        ),
    ],
    ids=lambda case: case.op,
)
def test_activations_and_normalisations(case):
    case.check()


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (Case("Gelu", [TOKENS], {"approximate": "tanh"}), "no attribute 'approximate'"),
        (Case("Gelu", [TOKENS, normal(8)]), "at most 1 input"),
        (Case("QuickGelu", [TOKENS], {"alpha": 1}), "'alpha' must be FLOAT"),
        (Case("FusedGemm", [floats(2, 3), normal(3, 4)], {"activation": "Gelu"}), "'Gelu'"),
        (
            Case("FusedConv", [floats(1, 1, 3), normal(1, 1, 1)], {"activation": "Clip"}),
            "Clip takes 2 activation_params",
        ),
        (
            Case("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, normal(8)], {}, ("y", "m")),
            "mean",
        ),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(case, problem):
    with pytest.raises(ModelError, match=problem):
        case.read()


def test_a_file_that_is_laid_out_for_one_processor_says_how_to_save_it(tmp_path):
    net, options = OnnxWriter(), onnxruntime.SessionOptions()
    model = net.model({"y": net.Conv(net.input("x", [1, 16, 8, 8]), normal(16, 16, 3, 3))})
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    if b"nchwc" not in (tmp_path / "m.onnx").read_bytes():
        pytest.skip("onnxruntime has no blocked layout for this processor")
    with pytest.raises(ModelError, match=r"nchwc\.Conv .*ORT_ENABLE_EXTENDED"):
        layoutc.read(tmp_path / "m.onnx")
