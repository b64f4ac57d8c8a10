"""The GEMM's tiles, accesses and splits, on Ampere and on Turing."""

from dataclasses import replace

import numpy as np
import pytest

import layoutc
from bench.candidates import Fixed, Trial
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCES
from bench.writer import OnnxWriter
from layoutc.codegen.cuda.gemm.base import SIMT_TILES, TENSOR_CORE_TILES
from layoutc.ir import Arg, Builder, DType, Layout, call
from layoutc.ops import MatMul
from layoutc.passes import STANDARD
from layoutc.passes.selection import Choices
from tests.cuda.test_products import channels_last, rescheduled
from tests.kernels.harness import check_candidates
from tests.kernels.test_contractions import conv
from tests.support import assert_matches, compiled, normal

FIELDS = "tile_m", "tile_n", "warps_m", "warps_n", "split_k"
DTYPES = {"fp32": DType.f32, "tf32": DType.f32, "fp16": DType.f16}
GPUS = [(x, "sm_80") for x in DTYPES] + [("fp32", "sm_75"), ("fp16", "sm_75")]


def gpus(*by_default):
    marks = [[] if " ".join(gpu) in by_default else pytest.mark.sweep for gpu in GPUS]
    cases = [pytest.param(*gpu, marks=mark) for gpu, mark in zip(GPUS, marks, strict=True)]
    return pytest.mark.parametrize(("precision", "arch"), cases)


def factor(precision, *shape):
    return normal(*shape).astype(DTYPES[precision].numpy)


def product(precision, make=conv, **fields):
    """With a result in the operands' dtype."""
    epilogue = call(str(DTYPES[precision]), Arg(0))
    return make(**{"epilogue": epilogue, "mixed": precision == "fp16", **fields})


def scheduled(name, *schedules, where=lambda candidate: True):
    """Each candidate of an algorithm, with each of the schedules."""

    def choose(candidates):
        own = [c for c in candidates if c.algorithm.name == name and where(c)]
        changes = [dict(zip(FIELDS, schedule, strict=True)) for schedule in schedules]
        return [rescheduled(c, **change) for c in own for change in changes]

    return choose


def is_channels_last(candidate):
    return bool(channels_last([candidate], "implicit_gemm"))


def assert_no_bank_conflicts(launches, count):
    """Dimshuffles, which pass through shared memory once, are left out."""
    gemms = sorted(launches, key=lambda launch: launch.ideal_shared_passes)[-count:]
    assert [x.shared_passes for x in gemms] == [x.ideal_shared_passes for x in gemms]


@gpus("fp32 sm_80", "fp16 sm_80")
def test_every_tile_with_and_without_a_split(cuda, driver, precision, arch):
    tiles = [*SIMT_TILES, (128, 128, 4, 2)] if precision == "fp32" else TENSOR_CORE_TILES
    schedules = [(*tile, 1 + at % 3) for at, tile in enumerate(tiles)]
    choose = scheduled("implicit_gemm", *schedules, where=is_channels_last)
    op = product(precision, stride=2, pad=(1, 0))
    operands = factor(precision, 2, 40, 25, 21), Fixed(factor(precision, 136, 40, 3, 3))
    with driver.configured(counts=1):
        target = cuda(precision, arch)
        check_candidates(target, op, *operands, choose=choose, tolerance=TOLERANCES[precision])
    assert_no_bank_conflicts(driver.take_launches(), len(tiles))


@gpus("tf32 sm_80", "fp16 sm_75")
@pytest.mark.parametrize("odd", [0, pytest.param(1, marks=pytest.mark.sweep)])
def test_operands_that_lie_either_way(cuda, driver, precision, arch, odd):
    """In vectors, or with odd sizes by elements. The tiles fill one band and a part of the next."""
    m, n, k = 72 + odd, 600 + odd, 88 + odd
    operands = factor(precision, 2, m, k), factor(precision, 2, k, n)
    choose, op = scheduled("dense", (64, 64, 2, 2, 1)), product(precision, MatMul)
    with driver.configured(counts=1):
        target = cuda(precision, arch)
        check_candidates(target, op, *operands, choose=choose, tolerance=TOLERANCES[precision])
    assert_no_bank_conflicts(driver.take_launches(), 4)


@pytest.mark.sweep
@gpus()
@pytest.mark.parametrize(
    ("data", "filters", "fields"),
    [
        ((8, 16, 6, 4), (24, 16, 1, 1), {"pad": (0, 0)}),  # rows in vectors, in NCHW and CHWN
        ((8, 6, 5, 7), (10, 6, 3, 3), {"pad": (1, 2)}),  # and in CHWN alone
        ((2, 1, 9, 9), (5, 1, 3, 3), {"pad": (1, 1)}),
        ((1, 3, 21, 20), (16, 3, 7, 7), {"pad": (3, 3), "stride": 2}),
        ((2, 24, 6, 5), (16, 12, 3, 3), {"pad": (1, 1), "groups": 2}),
        ((1, 8, 9, 9), (6, 8, 17, 17), {"pad": (8, 8)}),  # more taps than a mask has bits
    ],
)
def test_convs_in_every_layout(cuda, precision, arch, data, filters, fields):
    def where(candidate):
        return candidate.inputs[0] == candidate.outputs[0]

    operands = factor(precision, *data), Fixed(factor(precision, *filters))
    choose, op = (
        scheduled("implicit_gemm", (32, 64, 1, 2, 2), where=where),
        product(precision, **fields),
    )
    target = cuda(precision, arch)
    check_candidates(target, op, *operands, choose=choose, tolerance=TOLERANCES[precision])


def test_few_splits_take_one_launch_and_every_run_gives_the_same_bits(cuda, driver):
    operands, target = (normal(70, 1000), Fixed(normal(1000, 66))), cuda()
    choose = scheduled(
        "dense",
        (64, 64, 2, 2, 8),
        (64, 64, 2, 2, 32),
        where=lambda c: c.inputs[0] == Layout.plain(2),
    )
    trial = Trial.of(target, MatMul(), operands, choose)
    model = trial.load(target)
    with driver.configured(counts=1):
        first = model.run(trial.inputs)
    assert len(driver.take_launches()) == 1 + 2
    for name, again in model.run(trial.inputs).items():
        np.testing.assert_array_equal(again, first[name])
        np.testing.assert_allclose(again, trial.expected[name], atol=1e-3)


@gpus("fp16 sm_80")
def test_statistics_of_split_sums_that_leave_in_slabs(cuda, precision, arch):
    op = product(precision, statistics=True, epilogue=Arg(0) + 500)
    operands = factor(precision, 2, 16, 15, 10), Fixed(factor(precision, 20, 16, 3, 3))
    choose = scheduled("implicit_gemm", (256, 128, 4, 2, 3), where=is_channels_last)
    target = cuda(precision, arch)
    check_candidates(target, op, *operands, choose=choose, tolerance=TOLERANCES[precision])


def test_constant_weights_are_rounded_to_the_nearest_tf32(cuda):
    step = 2.0**-10
    given = [1 + 0.4 * step, 1 + 0.6 * step, -3 - 1.2 * step, 2 - 0.1 * step, np.inf, np.nan]
    nearest = [1, 1 + step, -3 - 2 * step, 2, np.inf, np.nan]

    def choose(candidates):
        first = next(c for c in candidates if c.algorithm.name == "dense")
        assert dict(first.algorithm.parameters)["rounded"]
        return [first, replace(rescheduled(first, rounded=0), prepare=())]

    operands, target = (np.ones((1, 1), np.float32), Fixed(np.float32([given]))), cuda("tf32")
    trial = Trial.of(target, MatMul(), operands, choose)
    for result in trial.load(target).run(trial.inputs).values():
        np.testing.assert_array_equal(result, np.float32([nearest]))


def test_bfloat16_has_the_range_of_float32(cuda):
    """Callers cannot see bfloat16, so only the second product reads its data in vectors."""
    net, large = OnnxWriter(), np.float32(1e10)
    first = net.MatMul(net.input("x", [40, 48]), normal(48, 72) * large)
    second = net.MatMul(net.Relu(first), normal(72, 24, seed=1) * large)
    model, inputs = net.model({"y": second}), {"x": normal(40, 48)}
    pipeline = STANDARD.pinning(first, algorithm="dense").pinning(second, algorithm="dense")
    result = compiled(layoutc.read(model), cuda("bf16"), pipeline=pipeline)
    assert [type.dtype for type in result.nodes[-1].input_types] == [DType.bf16] * 2
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs), TOLERANCES["bf16"])


def test_tuning_is_offered_several_tiles(cuda):
    builder = Builder()
    data = builder.input("x", (512, 1024), DType.f32)
    node = builder.node(MatMul(), [data, builder.constant(normal(1024, 512))])
    offered = cuda("tf32").kernels.candidates(node, Choices(breadth=6))
    own = [c for c in offered if c.algorithm.name == "dense" and c.inputs[0] == Layout.plain(2)]
    schedules = [dict(c.algorithm.parameters) for c in own]
    assert len(schedules) == 6
    assert len({x["tile_m"] * x["tile_n"] for x in schedules}) > 1
