from dataclasses import replace

import pytest

from bench.candidates import Fixed
from layoutc.codegen.cpu import cpu_target
from layoutc.ir import Arg, call
from layoutc.ops import Conv, MatMul
from tests.kernels.harness import CPUS, check_candidates, names
from tests.support import normal

RESIDUAL = call("max", Arg(0) + Arg(1) + Arg(2), 0)

# The narrowest vectors and the widest on every commit, and AVX2's in the sweep.
WIDTHS = [CPUS[0], pytest.param(CPUS[1], marks=pytest.mark.sweep), CPUS[2]]

GENERAL = {"cpu": "direct", "cuda": "implicit_gemm"}  # the algorithm that takes every convolution


def conv(rank=2, stride=1, pad=(0, 0), dilation=1, **fields):
    return Conv((stride,) * rank, (pad,) * rank, (dilation,) * rank, **fields)


@pytest.mark.parametrize("target", WIDTHS, ids=lambda cpu: f"{cpu.machine.lanes} lanes")
def test_every_algorithm_with_an_epilogue_and_partial_tiles(target):
    algorithms = check_candidates(
        target,
        conv(pad=(1, 1), epilogue=RESIDUAL),
        normal(2, 19, 11, 13),
        Fixed(normal(37, 19, 3, 3)),
        Fixed(normal(1, 37, 1, 1)),
        normal(2, 37, 11, 13),
    )
    assert names(algorithms) == {"direct", "im2col", "depthwise", "winograd", "fused_winograd"}
    assert {dict(a.parameters)["tile"] for a in algorithms if a.name == "winograd"} == {2, 4, 6}


@pytest.mark.parametrize(
    ("op", "data", "weights"),
    [
        pytest.param(conv(), (3, 21, 5, 7), (50, 21, 1, 1), id="pointwise"),
        pytest.param(conv(stride=2), (1, 32, 9, 9), (16, 32, 1, 1), id="strided pointwise"),
        pytest.param(conv(stride=2, pad=(3, 2)), (1, 3, 23, 21), (20, 3, 7, 7), id="few channels"),
        pytest.param(conv(pad=(1, 1)), (1, 17, 9, 20), (1, 17, 3, 3), id="one filter"),
        pytest.param(conv(pad=(2, 2), dilation=2), (2, 9, 8, 11), (10, 9, 3, 3), id="dilated"),
        pytest.param(conv(pad=(1, 1), groups=3), (2, 15, 7, 6), (21, 5, 3, 3), id="odd groups"),
        pytest.param(conv(pad=(1, 1), groups=2), (1, 32, 7, 6), (96, 16, 3, 3), id="even groups"),
        pytest.param(conv(pad=(1, 1), groups=19), (2, 19, 9, 17), (19, 1, 3, 3), id="depthwise"),
        pytest.param(conv(stride=2, pad=(2, 1), groups=9), (1, 9, 12, 19), (18, 1, 5, 5), id="×2"),
        pytest.param(conv(pad=(2, 2)), (2, 16, 9, 14), (32, 16, 5, 5), id="5×5"),
        pytest.param(conv(pad=(4, 0)), (1, 8, 1, 2), (8, 8, 3, 3), id="mostly padding"),
        pytest.param(conv(), (1, 16, 3, 3), (24, 16, 3, 3), id="one pixel"),
        pytest.param(conv(1, stride=3, pad=(2, 1)), (2, 10, 41), (12, 10, 4), id="1-D"),
        pytest.param(conv(3, pad=(1, 0)), (1, 9, 4, 5, 6), (11, 9, 2, 3, 2), id="3-D"),
        pytest.param(conv(statistics=True), (2, 8, 9, 12), (19, 8, 3, 3), id="statistics"),
        pytest.param(conv(groups=9, statistics=True), (2, 9, 9, 7), (9, 1, 3, 3), id="both"),
    ],
)
def test_convolution(target, op, data, weights):
    assert GENERAL[target.emitter.runtime] in names(
        check_candidates(target, op, normal(*data), Fixed(normal(*weights)), each=3)
    )


@pytest.mark.parametrize("target", WIDTHS, ids=lambda cpu: f"{cpu.machine.lanes} lanes")
def test_staged_winograd_and_panels_in_slabs(target):
    small_cache = cpu_target(replace(target.machine, l2_bytes=16 << 10))
    op, operands = (
        conv(pad=(1, 1), statistics=True),
        (normal(2, 32, 11, 13), Fixed(normal(80, 32, 3, 3))),
    )
    assert "staged_winograd" in names(check_candidates(small_cache, op, *operands, each=1))
    assert check_candidates(small_cache, MatMul(), normal(45, 600), Fixed(normal(600, 70)))


def test_convolution_with_computed_weights(target):
    algorithms = check_candidates(
        target, conv(pad=(1, 1)), normal(1, 9, 6, 7), normal(20, 9, 3, 3), each=2
    )
    assert GENERAL[target.emitter.runtime] in names(algorithms)


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 301), (301, 77)),
        ((23, 19), (19, 45)),
        ((5, 1), (1, 3)),
        ((2, 3, 7, 9), (1, 1, 9, 20)),
        ((2, 1, 7, 9), (1, 3, 9, 20)),
    ],
)
def test_matmul(target, left, right, is_fixed):
    weights = Fixed(normal(*right)) if is_fixed else normal(*right)
    bias = Fixed(normal(*[1] * (len(right) - 1), right[-1]))
    op = MatMul(epilogue=call("tanh", Arg(0) * 0.1 + Arg(1)))
    assert "dense" in names(check_candidates(target, op, normal(*left, seed=1), weights, bias))
