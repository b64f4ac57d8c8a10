"""The stand-in refuses what would fail on a Hopper GPU, even if only under another schedule."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.evidence.compilers import nvcc_ptx
from tests.evidence.device import Kernel, RefusedError, opened
from tests.evidence.hopper_maps import SWIZZLE_64, SWIZZLE_128, im2col_map, tiled_map
from tests.evidence.operands import product, unset, whole_numbers

SOURCE = Path(__file__).with_name("hopper_faults.cu")
FAULTS = {
    "USES_A_BARRIER_EARLY": "may not be initialised",
    "ONE_WARP_DOES_NOT_WAIT": "wgmma.*(race|uninitialised)",
    "WAITS_FOR_THE_WRONG_PHASE": "wgmma.*uninitialised",
    "READS_THE_NEXT_STAGE": "ld.*race.*reads what",
    "READS_A_FREED_STAGE": "bulk.*race.*writes what another warp reads",
    "REFILLS_WITHOUT_WAITING": "whose end nothing has awaited",
    "FREES_A_STAGE_EARLY": "bulk.*race.*unfinished asynchronous work reads",
    "NEVER_FREES_A_STAGE": "deadlock.*lacks 4 arrivals",
    "EXPECTS_TOO_MUCH": "deadlock.*lacks 0 arrivals and 16 bytes",
    "EXPECTS_TOO_LITTLE": "16 more bytes than it expects",
    "FORGETS_A_COPY": "whose end nothing has awaited",
    "LOADS_ONE_TOO_MANY": "ends with bulk copies in flight",
    "MAY_MISS_A_PHASE": "may end before a warp has seen the end of the last",
    "SKIPS_A_PHASE": "an older phase satisfies it",
    "ARRIVES_AHEAD": "may count toward an earlier phase",
    "NAMES_NO_MAP": "has not encoded this tensor map",
    "MISALIGNS_A_BOX": "box is misaligned: it needs 1024",
    "MISALIGNS_A_COORDINATE": "coordinate is misaligned",
    "MISALIGNS_A_MATRIX": "matrix is misaligned",
    "NEVER_FENCES": "no wgmma.fence",
    "FENCES_ONLY_ONCE": "no wgmma.fence",
    "TOUCHES_SUMS_EARLY": "add.f32: it touches a register of a wgmma in flight",
    "LEAVES_PRODUCTS_IN_FLIGHT": "ends with a wgmma in flight",
    "FENCES_BEFORE_WRITING": "no proxy fence",
    "OVERWRITES_A_STORE": "st.shared.*race.*unfinished asynchronous work reads",
    "LEAVES_A_STORE_IN_FLIGHT": "ends while bulk copies may read",
    "CLAIMS_TOO_MANY_REGISTERS": "deadlock.*setmaxnreg.inc",
}


@pytest.fixture
def device(driver):
    """These kernels are our own, so what they run is no evidence."""
    with opened(driver) as device:
        yield device


@cache
def faults():
    return re.findall(r"\w+", re.search(r"enum Fault {(.*?)}", SOURCE.read_text(), re.DOTALL)[1])


def multiply(device, a, b, fault):
    kernel = Kernel(nvcc_ptx(SOURCE, "sm_90a"), "product", 256, 21 << 10)
    a_map = tiled_map(device, device.array(a), (64, 64), SWIZZLE_128)
    blocks, d = device.array(b.reshape(-1, 8, 8).swapaxes(1, 2)), device.array(unset(64, 8))
    device.launch(kernel, (1,), a_map, bytes(128), blocks, d, faults().index(fault))
    return d.numpy()


def test_a_sound_pipeline_is_right(device):
    a, b = whole_numbers("fp16", 61, 312), whole_numbers("fp16", 320, 8)
    expected = product(np.pad(a, ((0, 3), (0, 8))), b)
    assert_array_equal(multiply(device, a, b, "NONE"), expected)


@pytest.mark.parametrize("fault", faults()[1:])
def test_a_faulty_pipeline_is_refused(device, fault):
    with pytest.raises(RefusedError, match=FAULTS[fault]):
        multiply(device, whole_numbers("fp16", 64, 320), whole_numbers("fp16", 320, 8), fault)


def copied(device, name, tensor_map, rows, *place):
    kernel, box = Kernel(nvcc_ptx(SOURCE, "sm_90a"), name, 1, 2048), device.array(unset(rows, 4))
    device.launch(kernel, (1,), tensor_map, box, 16 * rows, *place)
    return box.numpy()


def test_a_tiled_box_takes_steps(device):
    x = whole_numbers("fp32", 9, 8)
    tensor_map = tiled_map(device, device.array(x), (4, 10), steps=(1, 3))
    expected = np.pad(x[2::3, 4:], ((0, 1), (0, 0)))
    assert_array_equal(copied(device, "copy_tile", tensor_map, 4, 4, 2), expected)


@pytest.mark.parametrize(
    ("w", "offset", "message"),
    [(-2, 0, "outside its map's corners"), (4, 0, "outside its map's"), (3, 256, "fit 8 bits")],
)
def test_an_im2col_box_keeps_to_its_map(device, w, offset, message):
    x = device.array(whole_numbers("fp32", 2, 5, 5, 4))
    tensor_map = im2col_map(device, x, (-1, -1), (-1, -1), 4, 8)
    with pytest.raises(RefusedError, match=message):
        copied(device, "copy_pixels", tensor_map, 8, w, offset)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"own_offset": 32}, "own address must be a multiple of 64"),
        ({"offset": 8}, "global address must be a multiple of 16"),
        ({"extents": [8] * 6, "strides": [16] * 5}, "rank is 6"),
        ({"extents": (64, 0)}, "extent is 0"),
        ({"extents": (64, 2**32 + 1)}, "extent is 4294967297"),
        ({"strides": [136]}, "stride must be a multiple of 16"),
        ({"strides": [2**40]}, "stride is 1099511627776"),
        ({"box": (8, 257)}, "box is 257"),
        ({"box": (12, 8)}, "inner box must be a multiple of 16"),
        ({"box": (64, 8), "swizzle": SWIZZLE_64}, "inner box, in bytes, is 128"),
        ({"steps": (1, 9)}, "element stride is 9"),
    ],
)
def test_a_tiled_map_keeps_to_the_drivers_limits(device, changes, message):
    values = device.array(whole_numbers("fp16", 8, 64))
    with pytest.raises(RefusedError, match=message):
        tiled_map(device, values, **{"box": (8, 8)} | changes)


@pytest.mark.parametrize(
    ("rank", "changes", "message"),
    [
        (2, {}, "rank is 2"),
        (3, {"lower": [-32769]}, "lower corner is -32769"),
        (4, {"upper": (0, 128)}, "upper corner is 128"),
        (5, {"lower": (0, -17, 0)}, "lower corner is -17"),
        (4, {"lower": (0, 3), "upper": (0, -5)}, "bound no pixel"),
        (4, {"channels": 264}, "channels is 264"),
        (4, {"pixels": 1025}, "pixels is 1025"),
    ],
)
def test_an_im2col_map_keeps_to_the_drivers_limits(device, rank, changes, message):
    values = device.array(whole_numbers("fp16", *[8] * rank))
    sound = {"lower": [0] * 3, "upper": [0] * 3, "channels": 8, "pixels": 8}
    with pytest.raises(RefusedError, match=message):
        im2col_map(device, values, **sound | changes)
