"""Convolution and matmul by tensor-map loads and wgmma, for sm_90a."""

import subprocess
from dataclasses import replace
from subprocess import STDOUT

import numpy as np
import pytest

import layoutc
from bench.candidates import Fixed, Trial
from bench.writer import OnnxWriter
from layoutc.codegen.cuda.emit import nvcc
from layoutc.codegen.cuda.hopper.base import TILES
from layoutc.ir import Arg, Builder, DType, Layout, call
from layoutc.ops import Conv, MatMul
from layoutc.passes import STANDARD
from layoutc.passes.selection import Choices
from tests.cuda.test_products import rescheduled
from tests.cuda.test_sizes import assert_right_at
from tests.kernels.harness import check_candidates
from tests.kernels.test_contractions import conv
from tests.networks.small import filters
from tests.support import assert_matches, compiled, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*(not compiled in|cannot change the result)")

OPERANDS = {"fp16": DType.f16, "bf16": DType.bf16, "tf32": DType.f32}
MIXED = {"fp16": True, "bf16": "bf16", "tf32": False}
IN_SWEEP = [pytest.param(name, marks=pytest.mark.sweep) for name in ("bf16", "tf32")]
EXACT = 1e-5  # for operands that need no rounding, and results in float32


@pytest.fixture
def hopper(cuda, driver):
    """With two multiprocessors, so that blocks take many tasks."""
    with driver.configured(multiprocessors=2):
        yield lambda precision="fp16": cuda(precision, "sm_90a")


@pytest.fixture
def ptxas_messages(monkeypatch):
    """What the product keeps quiet: spills, wgmma that is serialised, or setmaxnreg ignored."""
    messages = set()

    def run_with_warnings(title, command, folder):
        command = [*(x for x in command if x != "-w"), "-Xcudafe=-w", "-Xptxas=-warn-spills"]
        messages.add(subprocess.check_output(command, cwd=folder, stderr=STDOUT, text=True))

    nvcc.find_nvcc()
    monkeypatch.setattr(nvcc, "run_tool", run_with_warnings)
    return messages


def factor(precision, *shape):
    """Of values that all three precisions hold exactly."""
    return (np.round(16 * normal(*shape)) / 16).astype(OPERANDS[precision].numpy)


def by_wgmma(candidates):
    return [c for c in candidates if c.algorithm.name.startswith("wgmma")]


def with_tiles(*schedules):
    """The first candidate, with each tile and its count of splits."""

    def choose(candidates):
        for (m, n, consumers, ping_pong), split_k in schedules:
            shape = {"tile_m": m, "tile_n": n, "consumers": consumers, "ping_pong": ping_pong}
            yield rescheduled(by_wgmma(candidates)[0], **shape, split_k=split_k)

    return choose


def check(target, op, *operands, choose=by_wgmma, tolerance=EXACT):
    return check_candidates(target, op, *operands, choose=choose, tolerance=tolerance)


def is_offered(target, op, *operands):
    builder = Builder()
    inputs = [builder.input(f"x{at}", x.shape) for at, x in enumerate(operands)]
    return bool(by_wgmma(target.kernels.candidates(builder.node(op, inputs), Choices())))


def residual_conv(precision, result="f32"):
    """An op and its operands. Nothing divides its 585 pixels or its 272 filters."""
    epilogue = call(result, call("max", Arg(0) + Arg(1) + call("f32", Arg(2)), 0))
    return (
        conv(pad=(1, 1), epilogue=epilogue, mixed=MIXED[precision]),
        factor(precision, 3, 24, 13, 15),
        Fixed(factor(precision, 272, 24, 3, 3)),
        Fixed(normal(1, 272, 1, 1)),
        factor(precision, 3, 272, 13, 15),
    )


def test_two_consumers_together_and_in_turn(hopper):
    choose = with_tiles(((128, 192, 2, 0), 1), ((128, 96, 2, 1), 2))
    check(hopper(), *residual_conv("fp16"), choose=choose)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", OPERANDS)
def test_every_tile(hopper, driver, precision, ptxas_messages, tmp_path):
    target = hopper(precision)
    choose = with_tiles(*((tile, split_k) for tile in TILES for split_k in (1, 4)))
    result, tolerance = ("f16", 2**-10) if precision == "fp16" else ("f32", EXACT)
    op, *operands = residual_conv(precision, result)
    trial = Trial.of(target, op, operands, choose)
    steps = target.write_trial(trial.graph, tmp_path / "model.so").steps
    assert ptxas_messages == {""}
    with driver.configured(counts=1):
        outputs = layoutc.load(tmp_path / "model.so").run(trial.inputs)
    assert_matches(outputs, trial.expected, tolerance)

    symbols = target.emitter.symbols(step.launch for step in steps)
    own = {symbols[step.launch] for step in steps if step.node.op == op}
    tiled = [counts for counts in driver.take_launches() if counts.kernel in own]
    assert len(tiled) == 2 * len(TILES)
    for counts in tiled:
        assert counts.shared_passes == counts.ideal_shared_passes
        assert counts.asked_bytes >= 0.99 * counts.moved_bytes


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("layout", "outputs"), [("NHWC", 45), ("NHWC", 46), ("NHWC", 48), ("NCHW", 45)]
)
def test_extras_of_any_shape_and_dtype(hopper, layout, outputs):
    gated = call("select", Arg(1), call("tanh", Arg(0) * Arg(2)), call("f32", Arg(3)))
    operands = factor("fp16", 3, 16, 11, 9), factor("fp16", outputs, 16, 1, 1)
    mask, scales = normal(3, outputs, 11, 9) > 0, normal(3, 1, 11, 1) / 4
    fills = np.arange(outputs).reshape(1, -1, 1, 1) % 2
    schedules = with_tiles(((128, 32, 1, 0), 1))

    def choose(candidates):
        return schedules([c for c in candidates if c.outputs[0] == Layout.parse(layout)])

    check(hopper(), conv(epilogue=gated, mixed=True), *operands, mask, scales, fills, choose=choose)


WINDOWS = [
    (Conv((2, 3), ((2, 0), (1, 4)), (2, 1)), (3, 72, 9, 14), (19, 72, 3, 2)),
    (conv(), (2, 136, 7, 5), (40, 136, 1, 1)),
    (conv(stride=2), (2, 16, 7, 10), (12, 16, 1, 1)),
    (conv(pad=(1, 1), groups=3), (2, 192, 5, 7), (3 * 20, 64, 3, 3)),
    (conv(groups=2), (2, 128, 5, 7), (2 * 7, 64, 1, 1)),
    (conv(rank=1, stride=8, pad=(200, 3), dilation=150), (3, 16, 333), (10, 16, 3)),
    (Conv((1, 2, 1), ((1, 1), (0, 2), (15, 0)), (1, 1, 2)), (2, 16, 3, 4, 5), (9, 16, 2, 3, 2)),
    (conv(pad=(127, 127), stride=8), (1, 16, 1, 1), (8, 16, 1, 1)),
]


@pytest.mark.parametrize("precision", ["fp16", *IN_SWEEP])
@pytest.mark.parametrize(
    ("op", "data", "weights"),
    [WINDOWS[0], *(pytest.param(*x, marks=pytest.mark.sweep) for x in WINDOWS[1:])],
)
def test_windows_and_groups(hopper, precision, op, data, weights):
    op = replace(op, mixed=MIXED[precision])
    check(hopper(precision), op, factor(precision, *data), factor(precision, *weights))


@pytest.mark.parametrize("precision", ["fp16", *IN_SWEEP])
def test_a_stem_sees_nothing_beyond_its_windows(hopper, precision):
    image = factor(precision, 2, 3, 17, 20).astype(np.float32)
    image[0, 1, 8, 12] = np.inf
    weights = Fixed(np.abs(factor(precision, 24, 3, 7, 7)) + OPERANDS[precision].numpy.type(1))
    op = conv(stride=2, pad=(3, 3), mixed=MIXED[precision])
    (algorithm,) = check(hopper(precision), op, image, weights, choose=lambda x: by_wgmma(x)[:2])
    assert dict(algorithm.parameters)["fold"] == 1


@pytest.mark.parametrize("precision", ["fp16", *IN_SWEEP])
def test_statistics(hopper, precision):
    op = conv(statistics=True, epilogue=Arg(0) + 500, mixed=MIXED[precision])
    operands = factor(precision, 3, 16, 15, 13), Fixed(factor(precision, 44, 16, 3, 3))
    choose = with_tiles(((64, 32, 1, 0), 3), ((256, 64, 2, 1), 1))
    check(hopper(precision), op, *operands, choose=choose)


@pytest.mark.parametrize("precision", ["fp16", *IN_SWEEP])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 70, 136), (2, 3, 136, 45)),
        pytest.param((3, 50, 72), (1, 72, 130), marks=pytest.mark.sweep),
        pytest.param((1, 50, 8), (3, 8, 36), marks=pytest.mark.sweep),
        pytest.param((1, 16392), (16392, 1), marks=pytest.mark.sweep),
    ],
)
def test_matmul(hopper, precision, left, right):
    op = MatMul(epilogue=Arg(0) * Arg(1), mixed=MIXED[precision])
    scales = normal(*left[:-1], 1)
    check(hopper(precision), op, factor(precision, *left), factor(precision, *right), scales)


def test_float32_is_rounded_to_tf32_and_not_cut_off(hopper):
    almost = np.float32(1 - 2**-13)  # which would be cut to 1 - 2⁻¹¹
    operands = np.full((5, 32), almost), np.full((32, 8), almost)
    trial = Trial.of(target := hopper("tf32"), MatMul(), operands, by_wgmma)
    (result,) = trial.load(target).run(trial.inputs).values()
    np.testing.assert_array_equal(result, 32)


@pytest.mark.parametrize(
    ("op", "data", "weights"),
    [
        (conv(), (1, 18, 5, 5), (8, 18, 3, 3)),
        (conv(groups=2), (1, 32, 5, 5), (8, 16, 3, 3)),
        (conv(stride=9), (1, 16, 20, 20), (8, 16, 3, 3)),
        (conv(pad=(129, 0)), (1, 16, 3, 3), (8, 16, 1, 1)),
        (conv(pad=(0, 128)), (1, 16, 3, 3), (8, 16, 1, 1)),
        (conv(pad=(128, 128), dilation=128), (1, 16, 3, 3), (8, 16, 3, 3)),
        (conv(rank=4), (1, 16, 2, 2, 2, 2), (8, 16, 2, 2, 2, 2)),
        (MatMul(), (9, 18), (18, 8)),
        (MatMul(), (2, 1, 9, 16), (2, 3, 16, 8)),
    ],
)
def test_what_a_tensor_map_cannot_address_is_not_offered(hopper, op, data, weights):
    assert not is_offered(hopper("tf32"), op, normal(*data), normal(*weights))


@pytest.mark.parametrize(
    ("precision", "arch", "expected"),
    [("tf32", "sm_90a", True), ("tf32", "sm_90", False), ("fp32", "sm_90a", False)],
)
def test_it_is_offered_for_tensor_cores_on_sm_90a(cuda, precision, arch, expected):
    assert is_offered(cuda(precision, arch), MatMul(), normal(9, 16), normal(16, 8)) == expected


def residual_network(shape):
    net = OnnxWriter()
    stem = net.Conv(net.input("x", shape), filters(64, 3, 3, 3), pads=[1] * 4, strides=[2, 2])
    first = net.Conv(skipped := net.Relu(stem), filters(40, 64, 1, 1))
    second = net.Conv(net.Relu(first), filters(64, 40, 3, 3), pads=[1] * 4)
    tokens = net.Transpose(net.Relu(net.Add(second, skipped)), perm=[0, 2, 3, 1])
    dense = net.MatMul(tokens, normal(64, 24) / 8)
    pipeline = STANDARD.pinning(dense, algorithm="wgmma_dense")
    for layer in (stem, first, second):
        pipeline = pipeline.pinning(layer, algorithm="wgmma_conv")
    return net.model({"y": dense}), pipeline


@pytest.mark.parametrize("precision", ["fp16", *IN_SWEEP])
def test_a_network_with_run_time_sizes(hopper, precision):
    model, pipeline = residual_network(["batch", 3, "height", "width"])
    graph = layoutc.read(model, shapes={"x": ((1, 4), 3, (1, 300), (1, 300))})
    result = compiled(graph, hopper(precision), pipeline=pipeline)
    assert result.algorithms.count("wgmma_conv") == 3 and "wgmma_dense" in result.algorithms
    shapes = (1, 1, 1), (3, 21, 30), (1, 2, 150), (3, 21, 30), (3, 21, 30)  # the last as a graph
    runs = ({"x": normal(n, 3, h, w, seed=at)} for at, (n, h, w) in enumerate(shapes))
    assert_right_at(runs, model, result.model, precision)


@pytest.mark.sweep
def test_splits_follow_the_run(hopper):
    net = OnnxWriter()
    model = net.model({"y": net.MatMul(net.input("a", ["m", 4096]), normal(4096, 24) / 64)})
    graph = layoutc.read(model, shapes={"m": (0, 2000)}, usual={"m": 64})
    pipeline = STANDARD.pinning(model.graph.node[0].output[0], algorithm="wgmma_dense")
    result = compiled(graph, hopper("tf32"), pipeline=pipeline)
    assert dict(result.program.steps[-1].node.algorithm.parameters)["split_k"] > 1
    runs = ({"a": normal(m, 4096)} for m in (1, 64, 130, 1100, 64))
    assert_right_at(runs, model, result.model, "tf32")
    assert result.model.run({"a": normal(0, 4096)})["y"].shape == (0, 24)


def test_a_run_time_k_is_left_to_other_kernels(hopper):
    """It is a whole number of vectors at every size that selection samples."""
    net = OnnxWriter()
    product = net.MatMul(net.input("a", [256, "k"]), net.input("b", ["k", 256]))
    graph = layoutc.read(net.model({"y": product}), shapes={"k": (64, 1024)}, usual={"k": 256})
    (node,) = [node for node in graph.nodes if isinstance(node.op, MatMul)]
    offered = hopper("tf32").kernels.candidates(node, Choices())
    assert offered and not by_wgmma(offered)
