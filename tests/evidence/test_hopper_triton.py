"""Triton's kernels for sm_90a get NumPy's answers on the stand-in."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.evidence.compilers import import_triton, triton_compiled
from tests.evidence.hopper_maps import TYPES, tiled_map
from tests.evidence.operands import product, unset, whole_numbers

pytestmark = pytest.mark.sweep

NAMES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}


@pytest.fixture
def kernels():
    import_triton()
    return import_module("tests.evidence.hopper_triton_kernels")


def run(device, function, grid, tensors, numbers, constants, rounds=False, **options):
    """`tensors` gives each descriptor's values and block. Returns the last one's, and the PTX."""
    types = dict.fromkeys(numbers, "i32")
    for name, (values, block) in tensors.items():
        types[name] = f"tensordesc<{NAMES[values.dtype.name]}{list(block)}>"
    kernel, about = triton_compiled(function, 90, types, constants, **options)
    arguments = []
    for (values, _), chosen in zip(tensors.values(), about.tensordesc_meta, strict=True):
        array, changes = device.array(values), {"type": TYPES["tf32"]} if rounds else {}
        box = chosen["block_size"][::-1]
        arguments.append(tiled_map(device, array, box, chosen["swizzle"], **changes))
        arguments += [*values.shape, *(np.int64(x // values.itemsize) for x in values.strides)]
    device.launch(kernel, grid, *arguments, *numbers.values())
    return array.numpy(), kernel.ptx


def matmul(device, kernels, a, b, orders, tile, rectifies=False):
    (m, k), n = a.shape, b.shape[1]
    tensors = {"a": (a, tile[::2]), "b": (b, tile[:0:-1]), "c": (unset(m, n), tile[:2])}
    for name, order in zip("ab", orders, strict=True):
        if order == "C":
            tensors[name] = tensors[name][0].T.copy(), tensors[name][1][::-1]
    constants = {"A_BY_ROWS": orders[0] == "R", "B_BY_ROWS": orders[1] == "R"}
    constants["RECTIFIES"] = rectifies
    grid, warps = (-(-m // tile[0]), -(-n // tile[1])), 8 if tile[1] == 256 else 4
    c, ptx = run(device, kernels.matmul, grid, tensors, {"k": k}, constants, num_warps=warps)
    assert "wgmma.mma_async" in ptx
    return c


@pytest.mark.parametrize(
    ("precision", "orders", "tile"),
    [
        ("fp16", "RC", (128, 256, 64)),
        ("fp16", "RC", (64, 32, 32)),
        ("fp16", "RC", (64, 16, 16)),
        ("fp16", "CR", (128, 128, 32)),
        ("fp16", "RR", (64, 32, 64)),
        ("fp16", "RR", (64, 16, 32)),
        ("fp16", "RR", (64, 8, 32)),
        ("bf16", "RC", (128, 128, 64)),
        ("bf16", "CR", (64, 64, 16)),
        ("tf32", "RC", (128, 128, 32)),
        ("tf32", "RC", (64, 64, 8)),
    ],
)
def test_matmul(device, kernels, precision, orders, tile):
    """R is row-major and C column-major. A tile's inner extent sets its swizzle."""
    a, b = whole_numbers(precision, 136, 296), whole_numbers(precision, 296, 264)
    assert_array_equal(matmul(device, kernels, a, b, orders, tile), product(a, b))


@pytest.mark.parametrize("precision", ["fp16", "bf16", "tf32"])
def test_matmul_with_a_in_registers(device, kernels, precision):
    a, b = whole_numbers(precision, 71, 136), whole_numbers(precision, 136, 72)
    c = matmul(device, kernels, a, b, "RC", (64, 64, 32), rectifies=True)
    assert_array_equal(c, product(np.maximum(a, 0), b))


@pytest.mark.parametrize("start", [(-8,), (-1, 2, 8), (1, -1, 0, 16), (0, 1, -1, 2, -8)])
def test_a_box_is_zero_outside_its_tensor(device, kernels, start):
    block = (2, 2, 4, 8, 64)[-len(start) :]
    x = whole_numbers("fp16", *(3, 2, 3, 7, 40)[-len(start) :])
    tensors = {"x": (x, block), "y": (unset(*block, dtype=x.dtype), block)}
    y, _ = run(device, kernels.crop, (1,), tensors, {}, {"START": start})
    padded = np.pad(x, [(8, size) for size in block])
    window = (slice(8 + at, 8 + at + size) for at, size in zip(start, block, strict=True))
    assert_array_equal(y, padded[*window])


def test_a_tf32_map_rounds_as_tritons_interpreter_says(device, kernels):
    rounded = import_module("triton.runtime.interpreter")._round_f32_to_tf32
    bits = np.random.default_rng(0).integers(0, 2**32, (16, 32), np.uint32)
    bits[0] = bits[0] >> 13 << 13 | 0x1000
    bits[1, :3] = 0x7F800000, 0x7F800001, 0x7F7FFFFF
    x = bits.view(np.float32)
    tensors = {"x": (x, x.shape), "y": (unset(*x.shape), x.shape)}
    y, _ = run(device, kernels.crop, (1,), tensors, {}, {"START": (0, 0)}, rounds=True)
    assert_array_equal(y.view(np.uint32), rounded(x).view(np.uint32))
