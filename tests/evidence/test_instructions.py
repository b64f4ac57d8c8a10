"""The stand-in's 16-bit floats agree with NumPy's to the bit, and it makes calls."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.evidence.compilers import nvcc_ptx
from tests.evidence.device import Kernel, opened
from tests.evidence.operands import DTYPES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of overflow, and of NaN
for_halves = pytest.mark.parametrize("precision", ["fp16", "bf16"])


@pytest.fixture
def run(driver):
    ptx = nvcc_ptx(Path(__file__).with_name("instructions.cu"), "sm_90")

    def run(name, threads, x, y, like):
        result = device.array(np.zeros_like(like))
        device.launch(
            Kernel(ptx, name, 64), (threads // 64,), device.array(x), device.array(y), result
        )
        return result.numpy()

    with opened(driver) as device:
        yield run


def every(precision):
    return np.arange(1 << 16, dtype=np.uint16).view(DTYPES[precision])


def near_ties(precision, dtype):
    """Each midpoint between neighbours, and the numbers on either side of it."""
    values = every(precision).astype(np.float64)
    ties = (values / 2 + np.roll(values, 1) / 2).astype(dtype)
    return np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])


def assert_same(found, expected):
    assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


@for_halves
def test_widening(run, precision):
    x = every(precision)
    assert_same(run(f"from_{precision}", len(x), x, x, x.astype(np.float32)), x)


@for_halves
def test_rounding_a_pair(run, precision):
    x = np.append(near_ties(precision, np.float32), np.linspace(65504, 65567, 64, dtype=np.float32))
    expected = np.stack([x, x[::-1]], 1).astype(DTYPES[precision])
    assert_same(run(f"to_{precision}", len(x), x, x[::-1], expected), expected)


def test_float64_is_rounded_only_once(run):
    x = near_ties("fp16", np.float64)
    expected = x.astype(np.float16)
    assert_same(run("double_to_fp16", len(x), x, x, expected), expected)


@for_halves
def test_arithmetic_on_pairs(run, precision):
    x = every(precision)
    y = np.random.default_rng(0).permutation(x)
    assert_same(run(f"multiply_{precision}", len(x) // 2, x, y, x), x * y)


def test_a_call_in_which_lanes_part_ways(run):
    x, y = np.linspace(-3, 5, 128), np.arange(128) % 9 / 2 - 2
    assert_allclose(run("power", 128, x, y, x), x**y, rtol=1e-15)


def test_carries_in_the_sine_of_a_large_angle(run):
    x = np.geomspace(1, 1e300, 128)
    assert_allclose(run("sine", 128, x, x, x), np.sin(x), rtol=1e-15)
