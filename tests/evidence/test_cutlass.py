"""CUTLASS's kernels for sm_75 and sm_80 get NumPy's answers on the stand-in."""

from math import ceil, prod
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from tests.evidence.compilers import cutlass_ptx
from tests.evidence.device import Kernel
from tests.evidence.operands import product, unset, whole_numbers

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(1200)]

TILE = 64


def kernel_named(name, arch):
    ptx = cutlass_ptx(Path(__file__).with_name("cutlass_kernels.cu"), arch)
    return Kernel(ptx, name, threads=128, shared_bytes=48 << 10)


@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize(
    ("arch", "precision", "orders"),
    [
        *((arch, "fp32", "RR") for arch in ("sm_75", "sm_80")),
        *((arch, "fp16", orders) for arch in ("sm_75", "sm_80") for orders in ("RC", "CR")),
        ("sm_80", "bf16", "RR"),
        ("sm_80", "tf32", "RC"),
    ],
)
def test_gemm(device, arch, precision, orders, splits):
    """R is row-major and C column-major. Sizes are whole vectors, and divide no tile."""
    m, n, k = 72, 88, 264
    a, b = whole_numbers(precision, m, k), whole_numbers(precision, k, n)
    stored = [x if order == "R" else x.T for x, order in zip((a, b), orders, strict=True)]
    c, semaphores = device.array(unset(m, n)), device.array(np.zeros(4, np.int32))
    kernel = kernel_named(f"gemm_{precision}_{orders}", arch)
    device.launch(kernel, (2, 2, splits), *map(device.array, stored), c, semaphores, m, n, k)
    assert_array_equal(c.numpy(), product(a, b))


@pytest.mark.parametrize("kind", ["int8", "binary"])
def test_integer_gemm(device, kind):
    (m, n, k), random = (72, 88, 272), np.random.default_rng(0)
    a, b = random.integers(0, 256, (m, k), np.uint8), random.integers(0, 256, (n, k), np.uint8)
    expected = product(a, b.view(np.int8).T)
    if kind == "binary":
        expected, k = np.unpackbits(a[:, None] ^ b, axis=2).sum(2), 8 * k
    c, kernel = device.array(np.full((m, n), -1, np.int32)), kernel_named(f"gemm_{kind}", "sm_80")
    device.launch(kernel, (2, 2), device.array(a), device.array(b), c, m, n, k)
    assert_array_equal(c.numpy(), expected)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("arch", "precision"), [("sm_75", "fp16"), ("sm_80", "fp16"), ("sm_80", "tf32")]
)
def test_convolution(device, arch, precision, stride):
    filters, size = 72, 3
    x, w = whole_numbers(precision, 2, 9, 7, 40), whole_numbers(precision, filters, size, size, 40)
    padded = np.pad(x.astype(float), ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("npqcrs,krsc->npqk", windows, w.astype(float))
    y = device.array(unset(*expected.shape))
    grid = ceil(prod(expected.shape[:3]) / TILE), ceil(filters / TILE)
    arrays = device.array(x), device.array(w), y
    kernel = kernel_named(f"conv_{precision}", arch)
    device.launch(kernel, grid, *arrays, *x.shape, filters, size, stride)
    assert_array_equal(y.numpy(), expected)


def collective(name):
    ptx = cutlass_ptx(Path(__file__).with_name("collectives.cu"), "sm_90a")
    return Kernel(ptx, name, threads=64)


def test_an_exchange_within_each_warp(device):
    x = np.arange(256, dtype=np.int32)
    device.launch(collective("exchange"), (1,), data := device.array(x))
    assert_array_equal(data.numpy().reshape(2, 32, 4), x.reshape(2, 4, 32).transpose(0, 2, 1))


def test_segmented_sums(device):
    x, heads = whole_numbers("fp32", 64), [0, 1, 7, 20, 32, 63]
    data, is_head = device.array(x), np.isin(np.arange(64), heads).astype(np.int32)
    device.launch(collective("segmented_sums"), (1,), data, device.array(is_head))
    assert_array_equal(data.numpy()[heads], np.add.reduceat(x, heads))


def test_relaxed_stores_leave_one_threads_value(device):
    device.launch(collective("claim"), (3,), owners := device.array(np.full(7, -1, np.int32)), 7)
    assert all(owner in range(at, 3 * 64, 7) for at, owner in enumerate(owners.numpy()))


def test_named_barriers(device):
    rows, sums = whole_numbers("fp32", 5, 32), device.array(np.zeros(32, np.float32))
    device.launch(collective("hand_over"), (1,), device.array(rows), sums, 5)
    assert_array_equal(sums.numpy(), rows.sum(0))
