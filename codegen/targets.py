"""The targets, by the names that users give them."""

from collections.abc import Mapping
from dataclasses import replace

from layoutc.codegen.cpu.machine import (
    EXTENSIONS,
    MACHINES,
    TUNED,
    Machine,
    host,
    is_named,
    machine_named,
)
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
    first, *others = (part.strip() for part in name.split(","))
    names = [first, *(x if x.startswith("cpu") else f"cpu:{x}" for x in others)]
    for unknown in (x for x in names if not is_named(x)):
        known = ["cpu", *(machine.name for machine in MACHINES), *TUNED]
        extended = (f"{name}+{x}" for name, own in EXTENSIONS.items() for x in own)
        raise UsageError(
            f"there is no target {unknown!r}. The targets are {', '.join([*known, *extended])}, "
            "cuda, and cuda with architectures, such as cuda:sm_90."
        )
    if precision not in ("fp32", "bf16"):
        raise UsageError(f"precision {precision} needs tensor cores. Add --target cuda.")
    machines = {x: replace(machine_named(x), precision=precision) for x in names}
    if precision == "bf16" and not any("avx512bf16" in x.extensions for x in machines.values()):
        raise UsageError(
            f"precision bf16 needs a CPU that multiplies it, which {name} does not. "
            "Name one with --target cpu:avx512+bf16, or use --target cuda."
        )
    find_compiler(machines[first].architecture)
    return cpu_target(machines[first]) if len(machines) == 1 else _several_cpus(machines)


def _several_cpus(machines: Mapping[str, Machine]) -> Target:
    if "cpu" in machines or any(x.architecture != "x86_64" for x in machines.values()):
        raise UsageError(
            "only named kinds of x86-64 can share a library, as in cpu:avx512,avx2,x86-64"
        )

    def merit(name: str) -> tuple[int, bool, int]:
        return machines[name].lanes, bool(machines[name].family), len(machines[name].extensions)

    best_first = sorted(machines, key=merit, reverse=True)
    variants = {name: cpu_target(machines[name]) for name in best_first}
    own = next((name for name in best_first if machines[name].suits(host())), best_first[-1])
    return replace(variants[own], variants=variants)
