"""The fused Winograd kernels, Winograd in float16, and the filter gradient."""

import re

import numpy as np
import pytest

import layoutc
from bench.candidates import Fixed, Trial
from bench.peers import OnnxRuntime
from bench.sass.listing import listings
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc import LayoutcError
from layoutc.codegen.cuda import find_nvcc
from layoutc.codegen.cuda.emit import emitter
from layoutc.ir import Arg, Builder, Layout, interpret
from layoutc.ops import Conv
from layoutc.passes import STANDARD, Select
from layoutc.passes.selection import Choices, Pin
from tests.kernels.harness import check_candidates, names
from tests.kernels.test_contractions import RESIDUAL, conv
from tests.networks.small import filters
from tests.support import assert_matches, compiled, normal
from tests.train.test_gradients import opened, with_gradients

F2, F4 = FUSED = "fused_winograd", "fused_winograd_4x4"
NHWC, CHWN = Layout.parse("NHWC"), Layout.parse("CHWN")
sweep = pytest.mark.sweep

MACHINES = [
    ("fp32", "sm_80"),
    ("fp16", "sm_75"),
    *(pytest.param(*x, marks=sweep) for x in [("fp32", "sm_75"), ("fp16", "sm_80")]),
    pytest.param("tf32", "sm_80", marks=sweep),
]


def stored(precision, array):
    return array.astype(np.float16 if precision == "fp16" else np.float32)


def with_every_schedule(target):
    """The target offers what it would to `--tune`."""
    offered = target.kernels.candidates
    target.kernels.candidates = lambda node, _: offered(node, Choices(breadth=6))
    return target


def named(*algorithms, layout=NHWC):
    def choose(candidates):
        wanted = (c for c in candidates if c.algorithm.name in algorithms)
        return [c for c in wanted if c.inputs[0] == c.outputs[0] == layout]

    return choose


def check_fused(target, precision, data, count, pads, choose):
    op = conv(pad=pads, epilogue=RESIDUAL, mixed=precision == "fp16")
    weights = stored(precision, filters(count, data.shape[1], 3, 3))
    extras = Fixed(normal(1, count, 1, 1)), normal(*op.product_shape(data.shape, weights.shape))
    operands, tolerance = (data, Fixed(weights), *extras), TOLERANCES[precision]
    return check_candidates(target, op, *operands, choose=choose, tolerance=tolerance)


@pytest.mark.parametrize(("precision", "arch"), MACHINES)
def test_both_tiles_on_sizes_that_divide_nothing(cuda, precision, arch):
    data = stored(precision, normal(3, 36, 13, 10))
    used = check_fused(cuda(precision, arch), precision, data, 38, (2, 1), named(*FUSED))
    assert names(used) == ({F2} if precision == "tf32" else {F2, F4})


@sweep
@pytest.mark.parametrize(("precision", "arch"), MACHINES)
def test_every_block_on_odd_channels_of_float32(cuda, precision, arch):
    target = with_every_schedule(cuda(precision, arch))
    assert len(check_fused(target, precision, normal(2, 19, 21, 14), 67, (0, 3), named(*FUSED))) > 3


@sweep
@pytest.mark.parametrize(("channels", "count", "side"), [(1, 1, 1), (3, 2, 5), (9, 1, 2)])
def test_thin_layers_in_plain_layout(cuda, channels, count, side):
    data, choose = normal(2, channels, side, side), named(*FUSED, layout=Layout.plain(4))
    assert names(check_fused(cuda(), "fp32", data, count, (1, 1), choose)) == {F2, F4}


@sweep
@pytest.mark.parametrize(("precision", "count"), [("fp32", 36), ("fp32", 35), ("tf32", 35)])
def test_computed_weights(cuda, precision, count):
    operands, tolerance = (normal(2, 20, 9, 7), filters(count, 20, 3, 3)), TOLERANCES[precision]
    op, choose = conv(pad=(1, 1)), named(*FUSED)
    assert check_candidates(cuda(precision), op, *operands, choose=choose, tolerance=tolerance)


@sweep
@pytest.mark.parametrize(("precision", "arch"), MACHINES)
def test_no_bank_conflicts_and_whole_sectors(cuda, driver, precision, arch):
    target = with_every_schedule(cuda(precision, arch))
    data, weights = (stored(precision, x) for x in (normal(2, 32, 16, 16), filters(64, 32, 3, 3)))
    op = conv(pad=(1, 1), mixed=precision == "fp16")
    trial = Trial.of(target, op, [data, Fixed(weights)], named(*FUSED))
    with driver.configured(counts=1):
        trial.load(target).run(trial.inputs)
    # The dimshuffles on either side ask for much less.
    launches = sorted(driver.take_launches(), key=lambda x: -x.asked_bytes)
    for counts in launches[: len(trial.candidates)]:
        assert counts.shared_passes == counts.ideal_shared_passes > 0
        assert counts.asked_bytes == counts.moved_bytes


@sweep
@pytest.mark.parametrize(("precision", "arch"), MACHINES)
def test_no_block_spills_and_fmas_fill_the_loop(cuda, tmp_path, precision, arch):
    target = with_every_schedule(cuda(precision, arch))
    data, weights = (stored(precision, x) for x in (normal(2, 64, 14, 14), filters(64, 64, 3, 3)))
    op = conv(pad=(1, 1), epilogue=RESIDUAL, mixed=precision == "fp16")
    operands = data, Fixed(weights), Fixed(normal(1, 64, 1, 1)), normal(2, 64, 14, 14)
    nodes = Trial.of(target, op, operands, named(*FUSED)).graph.nodes
    fused = [target.kernels.lower(x).launches[0] for x in nodes if isinstance(x.op, Conv)]
    source = tmp_path / "fused.cu"
    source.write_text(emitter.module_source({x: f"kernel{at}" for at, x in enumerate(fused)}))
    find_nvcc().build(source, target.kernels.machine)
    kernels = listings(source.with_suffix(".fatbin")).values()
    assert [kernel.stack for kernel in kernels] == [0] * len(fused)
    if precision == "fp32":
        assert max(kernel.instructions_per_product for kernel in kernels) < 4 / 3


@sweep
@pytest.mark.parametrize("barrier", [1, 3, 4, 6])
def test_every_named_barrier_is_needed(cuda, driver, monkeypatch, barrier):
    intact = emitter.module_source
    calls = re.compile(rf"lc_bar_(sync|arrive)\({barrier}, \d+\);")
    monkeypatch.setattr(emitter, "module_source", lambda symbols: calls.sub("", intact(symbols)))
    with pytest.raises(LayoutcError):
        check_fused(cuda(), "fp32", normal(1, 32, 8, 8), 32, (1, 1), named(F4))
    assert re.search("a race in shared memory|uninitialised shared memory", driver.take_errors())


def test_the_largest_halves_do_not_overflow_in_a_transform(cuda):
    """With random signs, some of a thousand tiles grow almost as much as any can."""
    data = (np.sign(normal(1, 16, 32, 32)) * np.finfo(np.float16).max).astype(np.float16)
    op, weights = conv(mixed=True), Fixed(filters(8, 16, 3, 3).astype(np.float16))
    choose, tolerance = named(*FUSED, "winograd"), TOLERANCES["fp16"]
    used = check_candidates(cuda("fp16"), op, data, weights, choose=choose, tolerance=tolerance)
    assert names(used) == {*FUSED, "winograd"}


def stack(channels, depth, shape):
    """Convs and ReLUs as in VGG. Gives the model and the convs' names."""
    net, layers = OnnxWriter(), []
    x = net.input("x", shape)
    for at in range(depth):
        layers.append(net.Conv(x, filters(channels, channels, 3, 3, seed=at), pads=[1] * 4))
        x = net.Relu(layers[-1])
    return net.model({"y": x}), layers


def pinning(layers, algorithm):
    pipeline = STANDARD
    for layer in layers:
        pipeline = pipeline.pinning(layer, layout="nhwc", algorithm=algorithm)
    return pipeline


@pytest.mark.parametrize(
    ("precision", "free", "pinned"),
    [("fp32", {F2, F4}, {F4}), ("fp16", {F2}, {F4}), ("tf32", {F2}, None), ("bf16", set(), None)],
)
def test_what_each_precision_is_offered(cuda, precision, free, pinned):
    model, layers = stack(16, 2, [1, 16, 8, 8])
    target, graph = cuda(precision), layoutc.read(model)
    for step in target.passes:
        graph = step(graph)

    def offered(pins):
        offers = Select(target.kernels, Choices(pins=pins)).offers(graph)
        own = (x for node, x in offers.items() if isinstance(node.op, Conv))
        return [{c.algorithm.name for c in candidates} & set(FUSED) for candidates in own]

    assert offered(()) == [free, free]
    pins = (Pin(layers[0], "auto", F4),)
    if pinned:
        assert offered(pins) == [pinned, free]
    else:
        with pytest.raises(LayoutcError, match=f"cannot use {F4}"):
            offered(pins)


def test_float32_filters_of_a_float16_conv_get_no_winograd(cuda):
    net = Builder()
    operands = net.input("x", (1, 16, 8, 8)), net.constant(filters(16, 16, 3, 3))
    offered = cuda("fp16").kernels.candidates(net.node(conv(mixed=True), operands), Choices())
    assert names(c.algorithm for c in offered) == {"implicit_gemm", "depthwise"}


@sweep
def test_sixteen_layers_of_4x4_keep_the_tolerance_of_float16(cuda):
    (model, layers), inputs = stack(64, 16, [1, 64, 16, 16]), {"x": normal(1, 64, 16, 16)}
    result = compiled(model, cuda("fp16"), pipeline=pinning(layers, F4))
    assert result.algorithms.count(F4) == 16
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs), TOLERANCES["fp16"])


@sweep
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_4x4_with_run_time_sizes(cuda, precision):
    model, layers = stack(24, 2, ["batch", 24, "height", "width"])
    graph = layoutc.read(model, shapes={"x": ((1, 4), 24, (1, 1200), (1, 1200))})
    result = compiled(graph, cuda(precision), pipeline=pinning(layers, F4))
    assert result.algorithms.count(F4) == 2
    for batch, *image in (1, 1, 1), (3, 7, 13), (2, 16, 8), (1, 1, 150), (4, 33, 2):
        inputs = {"x": normal(batch, 24, *image)}
        expected = OnnxRuntime(model).run(inputs)
        assert_matches(result.model.run(inputs), expected, TOLERANCES[precision])


def gradients_of_layout(layout):
    def choose(candidates):
        wanted = (c for c in candidates if c.algorithm.name == "winograd_gradient")
        return [c for c in wanted if c.inputs[:2] == (layout, layout) and c.outputs[0] == NHWC]

    return choose


@pytest.mark.parametrize(
    ("precision", "arch", "layout"),
    [
        ("fp32", "sm_80", CHWN),
        pytest.param("fp32", "sm_75", Layout.plain(4), marks=sweep),
        pytest.param("tf32", "sm_80", NHWC, marks=sweep),
    ],
)
def test_a_filter_gradient_splits_its_tiles(cuda, precision, arch, layout):
    op = conv(pad=(1, 0), epilogue=Arg(0) + Arg(1))
    operands = normal(6, 9, 38, 43), normal(11, 9, 37, 42), normal(6, 11, 3, 3)
    choose, tolerance = gradients_of_layout(layout), TOLERANCES[precision]
    target = cuda(precision, arch)
    used = check_candidates(target, op, *operands, choose=choose, tolerance=tolerance)
    schedules = [dict(algorithm.parameters) for algorithm in used]
    assert {x["tile"] for x in schedules} == ({2, 4} if precision == "fp32" else {2})
    assert any(x["split_k"] > 1 for x in schedules)


@sweep
def test_a_filter_gradient_of_many_like_terms_does_not_drift(cuda):
    operands = np.abs(normal(2, 40, 64, 64)) + 3, np.full((3, 40, 64, 64), 0.1, np.float32)
    assert check_candidates(cuda(), conv(pad=(1, 1)), *operands, choose=gradients_of_layout(CHWN))


def test_a_filter_gradient_is_not_offered_for_run_time_sizes(cuda):
    """The result is 3×3 at the usual size alone."""
    net = OnnxWriter()
    y = net.Conv(net.input("x", [2, 3, "side", "side"]), net.input("w", [4, 3, 8, 8]))
    select = Select(cuda().kernels)
    for side, is_offered in (10, True), ((8, 20), False):
        usual = {} if is_offered else {"side": 10}
        graph = layoutc.read(net.model({"y": y}), shapes={"side": side}, usual=usual)
        offered = {c.algorithm for own in select.offers(graph).values() for c in own}
        assert ("winograd_gradient" in names(offered)) == is_offered


@sweep
def test_steps_of_gradient_descent_match_the_interpreter(cuda):
    model, layers = stack(8, 2, [3, 8, 9, 10])
    graph, values = opened(model)
    graph, weights = with_gradients(graph), [name for name in values if name != "x"]
    result = compiled(graph, cuda(), pipeline=pinning(layers, "winograd_gradient"))
    assert result.algorithms.count("winograd_gradient") == 2
    ours, reference = dict(values), dict(values)
    for _ in range(5):
        actual, expected = result.model.run(ours), interpret(graph, reference)
        assert_matches(actual, expected)
        for name in weights:
            ours[name] = ours[name] - np.float32(1e-3) * actual[name]
            reference[name] = reference[name] - np.float32(1e-3) * expected[name].astype(np.float32)
