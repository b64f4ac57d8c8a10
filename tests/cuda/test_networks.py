"""Whole networks, run from the PTX in their libraries."""

import numpy as np
import pytest

import layoutc
from bench.corpus import MODELS
from bench.peers import OnnxRuntime
from bench.resnet18 import resnet18, trained_weights
from bench.tolerance import TOLERANCES, relative_error
from bench.writer import OnnxWriter
from layoutc.compiler import Compiler
from layoutc.ir import DType, interpret
from layoutc.ops import Conv
from tests.caffe.test_corpus import TRAINED, read_trained
from tests.corpus import corpus_path
from tests.networks.small import filters, odd_network
from tests.support import assert_matches, assert_matches_onnxruntime, compiled, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*(not compiled in|cannot change the result)")

SAMPLE = {"blazeface", "mnist_cntk", "silero_vad_lstm", "lenet", "mtcnn_det2"}
# On noise, storing their tensors in 16 bits is enough to miss the tolerance. sinet's overflow.
BEYOND_16_BITS = {
    ("basic_pitch", "bf16"),
    ("ppocr_rec_en", "bf16"),
    ("ppocr_rec_en", "fp16"),
    ("sinet", "fp16"),
    ("yolox_nano", "bf16"),
}
QUICK_BUILDS = ("sm_80", "fp32"), ("sm_75", "fp16"), ("sm_90a", "tf32")
SWEPT_BUILDS = ("sm_80", "fp32"), ("sm_75", "fp16"), ("sm_90a", "fp16"), ("sm_80", "bf16")


def cases(models, name=lambda model: model):
    """The sample on each architecture. The sweep has every model."""
    quick = [(model, *build) for model in models if name(model) in SAMPLE for build in QUICK_BUILDS]
    swept = [(model, *build) for model in models for build in SWEPT_BUILDS]
    return [
        pytest.param(
            *case,
            id="-".join([name(case[0]), *case[1:]]),
            marks=[] if case in quick else [pytest.mark.sweep],
        )
        for case in [*quick, *(case for case in swept if case not in quick)]
    ]


@pytest.mark.parametrize(
    "precision", ["fp32", pytest.param("tf32", marks=pytest.mark.sweep), "fp16"]
)
def test_resnet18(cuda, precision):
    model, inputs = resnet18(trained_weights()), {"image": normal(1, 3, 224, 224)}
    result = compiled(model, cuda(precision))
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs), TOLERANCES[precision])
    convolutions = [node for node in result.nodes if isinstance(node.op, Conv)]
    stored = DType.f16 if precision == "fp16" else DType.f32
    assert {node.input_types[0].dtype for node in convolutions[1:]} == {stored}
    assert "depthwise" not in result.algorithms


@pytest.mark.parametrize(("entry", "arch", "precision"), cases(MODELS, lambda entry: entry.name))
def test_an_onnx_model(cuda, entry, arch, precision):
    model = entry.load(corpus_path(), logits=True)
    graph = layoutc.read(model, shapes=entry.shapes_for(model))
    inputs, tolerance = entry.inputs(graph), max(entry.tolerance, TOLERANCES[precision])
    target, expected = cuda(precision, arch), OnnxRuntime(model).run(inputs)
    actual = compiled(graph, target).model.run(inputs)
    if (entry.name, precision) in BEYOND_16_BITS:
        rounded = rounded_run(graph, target, inputs)
        assert_errs_as_rounding_does(actual, expected, rounded, tolerance)
    else:
        assert_matches(actual, expected, tolerance)


def rounded_run(graph, target, inputs):
    """By the interpreter, exact but for rounding each tensor to the dtype that it is stored in."""
    with np.errstate(all="ignore"):
        return interpret(
            Compiler(target).optimised(graph),
            inputs,
            lambda node, at, array: np.asarray(array, node.types[at].dtype.numpy),
        )


def assert_errs_as_rounding_does(actual, expected, rounded, tolerance):
    for name, exact in expected.items():
        if not np.isfinite(rounded[name]).all():
            assert not np.isfinite(actual[name]).all(), "an overflow must show"
            continue
        unavoidable = relative_error(rounded[name], exact)
        assert unavoidable > tolerance, "the precision does hold this model"
        assert relative_error(actual[name], exact) <= 1.5 * unavoidable, name


@pytest.mark.parametrize(("name", "arch", "precision"), cases(TRAINED))
def test_a_caffe_model(cuda, name, arch, precision):
    graph, inputs, expected = read_trained(name)
    actual = compiled(graph, cuda(precision, arch)).model.run(inputs)
    assert_matches(actual, expected, TOLERANCES[precision])


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "chwn", "blocked"])
def test_a_forced_layout(cuda, layout):
    result = assert_matches_onnxruntime(odd_network(batch=5), target=cuda(), layout=layout)
    used = {str(x.types[0].layout) for x in result.nodes if isinstance(x.op, Conv)}
    assert used == {"NCHW8c" if layout == "blocked" else layout.upper()}


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_weights_that_float16_cannot_hold_are_multiplied_in_tf32(cuda, scale):
    net = OnnxWriter()
    y = net.Conv(net.input("x", [1, 16, 20, 20]), filters(32, 16, 3, 3) * np.float32(scale))
    model, inputs = net.model({"y": y}), {"x": normal(1, 16, 20, 20)}
    actual = compiled(model, cuda("fp16")).model.run(inputs)
    assert_matches(actual, OnnxRuntime(model).run(inputs), TOLERANCES["tf32"])


def test_a_tensor_too_large_for_32_bit_indices_is_refused(cuda):
    net = OnnxWriter()
    with pytest.raises(layoutc.LayoutcError, match="Compile for a smaller batch"):
        compiled(net.model({"y": net.Relu(net.input("x", [2**11, 2**20]))}), cuda())


@pytest.mark.parametrize("side", [512, "side"])
def test_winograd_gives_way_where_its_scratch_space_would_be_too_large(cuda, side):
    net = OnnxWriter()
    y = net.Conv(net.input("x", [8, 512, side, side]), filters(512, 512, 3, 3), pads=[1] * 4)
    ranges = {"shapes": {"side": (1, 512)}, "usual": {"side": 16}} if side == "side" else {}
    program = Compiler(cuda()).program(layoutc.read(net.model({"y": y}), **ranges))
    assert "winograd" not in {node.algorithm.name for node in program.nodes}
