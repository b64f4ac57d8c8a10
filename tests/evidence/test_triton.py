"""Triton's kernels without tensor maps get NumPy's answers on the stand-in."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.evidence.compilers import import_triton, triton_kernel
from tests.evidence.operands import DTYPES, product, unset, whole_numbers

pytestmark = pytest.mark.sweep


@pytest.fixture
def kernels():
    import_triton()
    return import_module("tests.evidence.triton_kernels")


def pointer_to(precision):
    return "*fp32" if precision == "tf32" else f"*{precision}"


@pytest.mark.parametrize(
    ("capability", "precision", "orders", "sizes"),
    [
        (80, "fp32", "RR", (80, 112, 176)),
        (80, "tf32", "RC", (80, 112, 176)),
        (80, "tf32", "CR", (71, 67, 101)),
        (80, "fp16", "RC", (80, 112, 176)),
        (80, "fp16", "CR", (80, 112, 176)),
        (80, "fp16", "RR", (71, 67, 101)),
        (80, "bf16", "RR", (80, 112, 176)),
        (75, "fp16", "RR", (80, 112, 176)),
    ],
)
def test_matmul(device, kernels, capability, precision, orders, sizes):
    """R is row-major and C column-major. Triton uses cp.async if the sizes are multiples of 16."""
    m, n, k = sizes
    a, b = whole_numbers(precision, m, k), whole_numbers(precision, k, n)
    stored = [x if order == "R" else x.T for x, order in zip((a, b), orders, strict=True)]
    numbers = dict.fromkeys(("m", "n", "k", "a_stride", "b_stride"), "i32")
    pointers = dict.fromkeys("abc", pointer_to(precision))
    constants = {"A_BY_ROWS": orders[0] == "R", "B_BY_ROWS": orders[1] == "R", "TILE": 64}
    constants |= {"STEP": 32, "PRECISION": "ieee" if precision == "fp32" else "tf32"}
    aligned = [*pointers, *(numbers if m % 16 == 0 else ())]
    kernel = triton_kernel(kernels.matmul, capability, pointers | numbers, constants, aligned)
    c = device.array(unset(m, n, dtype=a.dtype))
    strides = (x.shape[1] for x in stored)
    device.launch(kernel, (2, 2), *map(device.array, stored), c, m, n, k, *strides)
    assert_array_equal(c.numpy().astype(float), product(a, b).astype(a.dtype).astype(float))


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_attention(device, kernels, precision):
    queries, keys, width = 70, 150, 32
    q, k, v = (
        (whole_numbers("fp32", rows, width, seed=seed) / 8).astype(DTYPES[precision])
        for seed, rows in enumerate((queries, keys, keys))
    )
    pointers = dict.fromkeys("qkv", pointer_to(precision)) | {"result": "*fp32"}
    types = pointers | {"queries": "i32", "keys": "i32"}
    kernel = triton_kernel(kernels.attention, 80, types, {"TILE": 64, "WIDTH": width}, pointers)
    result = device.array(unset(queries, width))
    device.launch(kernel, (2,), *map(device.array, (q, k, v)), result, queries, keys)
    weights = np.exp(product(q, k.T))
    expected = product(weights / weights.sum(1, keepdims=True), v)
    # Only the weights are rounded. They add up to 1, and no value exceeds 1.
    assert_allclose(result.numpy(), expected, atol=2.0 ** (-8 if precision == "bf16" else -10))


def test_a_scan_across_lanes_and_warps(device, kernels):
    x = whole_numbers("fp32", 3, 201)
    types = {"x": "*fp32", "y": "*fp32", "length": "i32"}
    kernel = triton_kernel(kernels.running_sums, 80, types, {"TILE": 256})
    y = device.array(unset(*x.shape))
    device.launch(kernel, (3,), device.array(x), y, 201)
    assert_array_equal(y.numpy(), x.cumsum(1))


def test_the_last_block_to_arrive_sees_the_others(device, kernels):
    x = whole_numbers("fp32", 5, 512)
    types = {"x": "*fp32", "doubled": "*fp32", "counter": "*i32", "total": "*fp32"}
    kernel = triton_kernel(kernels.sum_of_rows, 80, types, {"TILE": 512}, types)
    arrays = [device.array(x) for x in (x, unset(*x.shape), np.zeros(1, np.int32), unset(512))]
    device.launch(kernel, (5,), *arrays)
    assert_array_equal(arrays[-1].numpy(), 2 * x.sum(0))


def test_a_chain_of_dependent_launches(device, kernels):
    types = {"x": "*fp32", "y": "*fp32"}
    kernel = triton_kernel(kernels.increment_when_ready, 90, types, {"TILE": 128}, launch_pdl=True)
    x = whole_numbers("fp32", 128)
    arrays = [device.array(x), device.array(unset(128))]
    for _ in range(3):
        device.launch(kernel, (1,), *arrays, is_dependent=True)
        arrays.reverse()
    assert_array_equal(arrays[0].numpy(), x + 3)
