"""From launches' TIR to the CUDA C++ of one module."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from layoutc.codegen.kernel.routine import Launch, taking_pointers

_DEVICE_KERNEL = 2  # TVM's calling convention
_INTRINSICS = Path(__file__).with_name("intrinsics.cuh")


def module_source(symbols: Mapping[Launch, str]) -> str:
    """Buffers are flat already, and FlattenBuffer would widen their indices to 64 bits."""
    target, transform = Target({"kind": "cuda", "arch": "sm_80"}), tirx.transform
    module = tvm.IRModule({symbol: _kernel(x.function, symbol) for x, symbol in symbols.items()})
    for lower in (
        transform.BindTarget(target),
        transform.ConvertSSA(),
        transform.StmtSimplify(),
        transform.LowerIntrin(),
        transform.ConvertSSA(),
    ):
        module = lower(module)
    module = tvm.IRModule({symbol: taking_pointers(module[symbol]) for symbol in symbols.values()})
    # Without this, TVM would compile the text itself, for whichever GPU it finds.
    os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
    built = tvm.get_global_func("target.build.cuda")(module, target)
    return f"{_INTRINSICS.read_text()}\n{built.inspect_source('cuda')}"


def _kernel(function: Any, symbol: str) -> Any:
    return function.with_attr(
        {
            "global_symbol": symbol,
            "calling_conv": _DEVICE_KERNEL,
            "s_tir": True,
            "tirx.is_global_func": True,
            "tirx.kernel_launch_params": ["blockIdx.x", "threadIdx.x"],
            "tirx.noalias": True,
        }
    )
