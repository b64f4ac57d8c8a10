"""CUTLASS's kernels for sm_90a get NumPy's answers on the stand-in.

Its own host code encodes the tensor maps, so their meaning is NVIDIA's reading and not ours.
"""

import ctypes
import hashlib
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from layoutc.codegen.cuda import find_nvcc
from layoutc.codegen.emit.toolchain import run_tool
from tests import standin
from tests.evidence.compilers import CACHE, cutlass_flags
from tests.evidence.device import Kernel
from tests.evidence.operands import product, unset, whole_numbers

pytestmark = pytest.mark.sweep

ELEMENTS = {"fp16": "half_t", "bf16": "bfloat16_t", "tf32": "float"}


class Plan(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        *((name, ctypes.c_uint) for name in ("threads", "shared_bytes", "parameter_bytes")),
        ("parameters", ctypes.c_ubyte * 4096),
    )


def built(name, **macros):
    """Gives the PTX and the host's library. Each takes a minute, so they are kept."""
    source, nvcc = Path(__file__).with_name(f"{name}.cu"), find_nvcc().path
    headers, *others = cutlass_flags()
    flags = [headers, f"{headers}/../tools/util/include", *others, "-std=c++17", "-w"]
    flags += ["-gencode=arch=compute_90a,code=compute_90a", "-shared", "-Xcompiler=-fPIC", "--keep"]
    macros["CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL"] = 1
    flags += [f"-D{macro}={value}" for macro, value in macros.items()]
    texts = source.read_text(), source.with_name("hopper_plan.cuh").read_text()
    digest = hashlib.sha256(repr((nvcc, flags, texts)).encode()).hexdigest()[:16]
    ptx, library = (CACHE / f"{name}-{digest}{suffix}" for suffix in (".ptx", ".so"))
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as folder:
            linking = "-Xlinker", str(standin.library_path()), "-o", "new.so"
            run_tool("nvcc", [nvcc, *flags, str(source), *linking], Path(folder))
            Path(folder, f"{name}.ptx").rename(ptx)
            Path(folder, "new.so").rename(library)
    return ptx.read_text(), ctypes.CDLL(library)


def run(device, reference, tensors, sizes):
    """Gives the last tensor."""
    (ptx, host), plan = reference, Plan()
    arrays = [device.array(tensor) for tensor in tensors]
    addresses = (ctypes.c_uint64 * len(arrays))(*(array.address.value for array in arrays))
    host.plan.restype = ctypes.c_bool
    assert host.plan(addresses, (ctypes.c_int * len(sizes))(*sizes), ctypes.byref(plan))
    name = re.search(r"\.entry (\w*device_kernel\w*)", ptx)[1]
    kernel = Kernel(ptx, name, plan.threads, plan.shared_bytes)
    device.launch(kernel, plan.grid, bytes(plan.parameters)[: plan.parameter_bytes])
    return arrays[-1].numpy()


def convolution(x, filters, before, after, strides, dilations):
    axes = tuple(range(1, x.ndim - 1))
    padded = np.pad(x.astype(float), [(0, 0), *zip(before, after, strict=True), (0, 0)])
    reach = (np.array(filters.shape[1:-1]) - 1) * dilations + 1
    steps = (slice(None, None, step) for step in (1, *strides, 1, *dilations))
    windows = sliding_window_view(padded, reach, axes)[*steps]
    return np.tensordot(windows, np.moveaxis(filters, (-1, 0), (0, -1)).astype(float), x.ndim - 1)


@pytest.mark.parametrize(
    ("tile_n", "m", "n", "k"),
    [(64, 301, 136, 328), (64, 5, 8, 24), (96, 141, 200, 136), (192, 141, 200, 136)],
)
def test_persistent_gemm(device, tile_n, m, n, k):
    tile = {"TILE_N": tile_n, "TILE_K": 64}
    reference = built("hopper_gemm", ELEMENT="half_t", B_LAYOUT="ColumnMajor", **tile)
    a, b, c = (whole_numbers("fp16", *shape) for shape in ((m, k), (n, k), (m, n)))
    d = run(device, reference, (a, b, c, unset(m, n, dtype=c.dtype)), (m, n, k))
    assert_array_equal(d, (product(a, b.T) + c).astype(c.dtype))


@pytest.mark.parametrize(
    ("precision", "image", "window", "before", "after", "strides", "dilations"),
    [
        ("fp16", (7, 9), (3, 3), (1, 1), (1, 1), (1, 1), (1, 1)),
        ("fp16", (13, 10), (3, 3), (1, 1), (1, 1), (2, 2), (1, 1)),
        ("fp16", (9, 11), (1, 1), (0, 0), (0, 0), (2, 2), (1, 1)),
        ("fp16", (11, 17), (2, 3), (3, 0), (1, 2), (1, 3), (3, 2)),
        ("fp16", (5, 4), (1, 2), (2, 3), (4, 5), (2, 1), (1, 1)),
        ("bf16", (301,), (3,), (140,), (7,), (3,), (150,)),
        ("tf32", (5, 8, 7), (2, 3, 2), (0, 1, 2), (2, 0, 1), (1, 2, 3), (3, 1, 2)),
    ],
)
def test_convolution(device, precision, image, window, before, after, strides, dilations):
    x, filters = whole_numbers(precision, 3, *image, 72), whole_numbers(precision, 88, *window, 72)
    macros = {"ELEMENT": ELEMENTS[precision], "TILE_N": 64, "TILE_K": 128 // x.itemsize}
    reference = built("hopper_conv", AXES=len(image), **macros)
    expected = convolution(x, filters, before, after, strides, dilations).astype(x.dtype)
    sizes = *x.shape, *filters.shape, *before, *after, *strides, *dilations
    y = run(device, reference, (x, filters, unset(*expected.shape, dtype=x.dtype)), sizes)
    assert_array_equal(y.astype(float), expected.astype(float))
