"""The targets, by the names that users give them."""

from layoutc.codegen.cpu.machine import MACHINES, machine_named
from layoutc.codegen.cpu.target import cpu_target
from layoutc.codegen.cuda.emit.nvcc import find_nvcc
from layoutc.codegen.cuda.gpu import Precision, gpu_named
from layoutc.codegen.cuda.target import cuda_target
from layoutc.codegen.emit.toolchain import find_compiler
from layoutc.codegen.target import Target
from layoutc.errors import UsageError

__all__ = ["Precision", "target_named"]


def target_named(name: str, precision: Precision = "fp32", device: int = 0) -> Target:
    """A missing compiler is an error now, and not once all the work is done.

    `device` is the GPU that tuning would measure on.
    """
    if name.partition(":")[0] == "cuda":
        gpu = gpu_named(name, precision)
        find_compiler()
        find_nvcc().require(gpu)
        return cuda_target(gpu, device)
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
    return cpu_target(machine)
