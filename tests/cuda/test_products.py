"""The matrix-product pipeline and Winograd, in each precision."""

from dataclasses import replace

import numpy as np
import pytest

from bench.candidates import Fixed
from bench.tolerance import TOLERANCES
from layoutc.ir import Arg, Layout
from layoutc.ops import MatMul
from tests.kernels.harness import check_candidates, names
from tests.kernels.test_contractions import RESIDUAL, conv
from tests.support import normal

pytestmark = pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
NHWC = Layout.parse("NHWC")


def factor(precision, *shape):
    return normal(*shape).astype(np.float16 if precision == "fp16" else np.float32)


def rescheduled(candidate, **changes):
    parameters = tuple((dict(candidate.algorithm.parameters) | changes).items())
    return replace(candidate, algorithm=replace(candidate.algorithm, parameters=parameters))


def channels_last(candidates, name):
    return [
        c for c in candidates if (c.algorithm.name, c.inputs[0], c.outputs[0]) == (name, NHWC, NHWC)
    ]


@pytest.mark.parametrize("channels", [3, 24])
def test_every_algorithm_with_an_epilogue_and_partial_tiles(cuda, precision, channels):
    algorithms = check_candidates(
        cuda(precision),
        conv(pad=(1, 1), epilogue=RESIDUAL, mixed=precision == "fp16"),
        factor(precision, 2, channels, 11, 13),
        Fixed(factor(precision, 37, channels, 3, 3)),
        Fixed(normal(1, 37, 1, 1)),
        normal(2, 37, 11, 13),
        each=2,
        tolerance=TOLERANCES[precision],
    )
    fused = {"fused_winograd", *["fused_winograd_4x4"] * (precision in ("fp32", "fp16"))}
    assert names(algorithms) == {"implicit_gemm", "depthwise", "winograd", *fused}
    tiles = {dict(x.parameters)["tile"] for x in algorithms if x.name == "winograd"}
    assert tiles == ({2, 4} if precision == "fp32" else {2})


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize("depth", [45, 64])
def test_matmul_on_float32_data(cuda, precision, depth, is_fixed):
    right = Fixed(factor(precision, 1, depth, 70)) if is_fixed else normal(3, depth, 70)
    op, tolerance = MatMul(mixed=precision == "fp16"), TOLERANCES[precision]
    algorithms = check_candidates(
        cuda(precision), op, normal(3, 50, depth), right, tolerance=tolerance
    )
    assert names(algorithms) == {"dense", "gemv"}


def test_statistics(cuda, precision):
    op = conv(statistics=True, epilogue=Arg(0) + 500, mixed=precision == "fp16")
    operands = factor(precision, 3, 16, 15, 13), Fixed(factor(precision, 20, 16, 3, 3))
    algorithms = check_candidates(
        cuda(precision), op, *operands, each=2, tolerance=TOLERANCES[precision]
    )
    assert names(algorithms) == {"implicit_gemm", "depthwise", "winograd"}
