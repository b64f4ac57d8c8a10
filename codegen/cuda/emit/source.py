"""From launches' TIR to the CUDA C++ of one module."""

import math
import os
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.target import Target

from layoutc.codegen.cuda.loops.block import GridLaunch
from layoutc.codegen.kernel.routine import Launch, taking_pointers

_DEVICE_KERNEL = 2  # TVM's calling convention
_INTRINSICS = Path(__file__).with_name("intrinsics.cuh")
_OUR_NAME = re.compile(r"\blc_\w+")


def module_source(symbols: Mapping[Launch, str]) -> str:
    """Buffers are flat already, and FlattenBuffer would widen their indices to 64 bits."""
    target, transform = Target({"kind": "cuda", "arch": "sm_80"}), tirx.transform
    module = tvm.IRModule({symbol: _kernel(x, symbol) for x, symbol in symbols.items()})
    for lower in (
        transform.BindTarget(target),
        transform.ConvertSSA(),
        transform.StmtSimplify(),
        transform.LowerIntrin(),
        transform.ConvertSSA(),
    ):
        module = lower(module)
    module = tvm.IRModule({symbol: _printable(module[symbol]) for symbol in symbols.values()})
    # Without this, TVM would compile the text itself, for whichever GPU it finds.
    os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
    built = tvm.get_global_func("target.build.cuda")(module, target)
    kernels = built.inspect_source("cuda")
    return "\n".join([*_headers(kernels), kernels])


def _headers(kernels: str) -> list[str]:
    """The common intrinsics, and every other header that has one which the kernels call."""
    common = _INTRINSICS.read_text()
    missing = set(_OUR_NAME.findall(kernels)) - set(_OUR_NAME.findall(common))
    others = (path.read_text() for path in sorted(_INTRINSICS.parent.glob("*.cuh")))
    return [common, *(text for text in others if missing & set(_OUR_NAME.findall(text)))]


def _printable(function: Any) -> Any:
    body = tvm_ffi.structural_map(function.body, (tirx.FloatImm, _exact))
    return taking_pointers(function.with_body(body))


def _exact(literal: Any) -> Any:
    """TVM misspells a bfloat16 that is not finite, and prints a float64 with only 15 decimals."""
    value = literal.value
    if literal.ty.dtype == "bfloat16" and not math.isfinite(value):
        return tirx.Cast("bfloat16", tirx.const(value, "float32"))
    if literal.ty.dtype != "float64" or not math.isfinite(value) or float(f"{value:.15f}") == value:
        return literal
    (bits,) = struct.unpack("q", struct.pack("d", value))
    return tirx.call_pure_extern("float64", "__longlong_as_double", tirx.const(bits, "int64"))


def _kernel(launch: Launch, symbol: str) -> Any:
    assert isinstance(launch, GridLaunch)
    return launch.function.with_attr(
        {
            "global_symbol": symbol,
            "calling_conv": _DEVICE_KERNEL,
            "s_tir": True,
            "tirx.is_global_func": True,
            "tirx.kernel_launch_params": ["blockIdx.x", "threadIdx.x"],
            # nvcc may move a load through a `__restrict__` pointer above a dependent launch's wait.
            "tirx.noalias": not launch.is_dependent,
        }
    )
