"""The parts of the analytic cost model that kernels share. Costs are cycles of one core."""

from layoutc.codegen.cpu.machine import CACHE_LINE, Machine
from layoutc.codegen.kernel.layout_options import axes_inward
from layoutc.ir import TensorType

LAUNCH = 400  # a call and a barrier
SCATTER = 1.2  # for each element of a vector that is loaded or stored on its own


def traffic(machine: Machine, nbytes: float, *, resident: float | None = None) -> float:
    """Moving activations, from the nearest cache that holds `resident` bytes (by default, all)."""
    resident = nbytes if resident is None else resident
    if resident <= machine.l2_bytes / 2:
        return nbytes / machine.l2_rate
    return nbytes / (machine.l3_rate if resident <= machine.l3_bytes else machine.memory_rate)


def strewn(machine: Machine, images: TensorType, axis: int) -> float:
    """The surcharge for a kernel that walks through pixels along an axis, with vectors of channels.

    If neither lies innermost, each element costs a cache line.
    """
    is_dense = axes_inward(images)[-1:] in ([], [1], [axis])
    return 0 if is_dense else traffic(machine, images.size * CACHE_LINE, resident=images.nbytes)


def cold(machine: Machine, nbytes: float) -> float:
    """Reading weights, which the rest of the network has pushed out of every cache."""
    return nbytes / machine.memory_rate


def overlapped(arithmetic: float, memory: float) -> float:
    """Prefetching hides most of the lesser behind the greater."""
    return max(arithmetic, memory) + 0.3 * min(arithmetic, memory)


def launch(work: float, tasks: int) -> float:
    """With few tasks, some threads idle at the end: one task's time stands for that."""
    return LAUNCH + work * (1 + 0.5 / tasks)
