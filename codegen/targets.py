"""The targets, by the names that users give them."""

from typing import Any

from layoutc.codegen.cpu import MACHINES, CpuTarget, machine_named
from layoutc.codegen.cuda import CudaTarget, Precision, find_nvcc, gpu_named
from layoutc.codegen.emit.toolchain import find_compiler
from layoutc.codegen.target import Target
from layoutc.errors import UsageError

__all__ = ["AnyTarget", "Precision", "target_named"]

AnyTarget = Target[Any]


def target_named(name: str, precision: Precision = "fp32") -> AnyTarget:
    """A missing compiler is an error now, and not once all the work is done."""
    if name.partition(":")[0] == "cuda":
        gpu = gpu_named(name, precision)
        find_compiler()
        find_nvcc().require(gpu)
        return CudaTarget(gpu)
    known = ["cpu", *(machine.name for machine in MACHINES)]
    if name not in known:
        raise UsageError(
            f"there is no target {name!r}. The targets are {', '.join(known)}, cuda, "
            "and cuda with architectures, such as cuda:sm_90."
        )
    if precision != "fp32":
        raise UsageError(f"precision {precision} needs tensor cores. Add --target cuda.")
    machine = machine_named(name)
    find_compiler(machine.architecture)
    return CpuTarget(machine)
