"""The parts of the analytic cost model that kernels share. Costs are cycles of one core."""

from layoutc.codegen.cpu.machine import CACHE_LINE, Machine
from layoutc.codegen.tir.strides import minor_axis
from layoutc.ir import TensorType

LAUNCH = 400  # a call and a barrier
SCATTER = 1.2  # for each element of a vector that is loaded or stored on its own


def traffic(machine: Machine, nbytes: float, *, resident: float | None = None) -> float:
    """Moving activations, from the nearest cache that holds `resident` bytes (by default, all)."""
    resident = nbytes if resident is None else resident
    if resident <= machine.l2_bytes / 2:
        return nbytes / machine.l2_rate
    return nbytes / (machine.l3_rate if resident <= machine.l3_bytes else machine.memory_rate)


def strided_access(machine: Machine, images: TensorType, axis: int) -> float:
    """The surcharge for a kernel that walks through pixels along an axis, with vectors of channels.

    If neither lies innermost, each element costs a cache line.
    """
    if minor_axis(images) in (None, 1, axis):
        return 0
    return traffic(machine, images.size * CACHE_LINE, resident=images.nbytes)


def vector_count(machine: Machine, elements: int) -> int:
    """A partial vector counts once for each power of two that LLVM splits it into."""
    whole, rest = divmod(elements, machine.lanes)
    return whole + rest.bit_count()


def cold(machine: Machine, nbytes: float) -> float:
    """Reading weights, which the rest of the network has pushed out of every cache."""
    return nbytes / machine.memory_rate


def overlapped(arithmetic: float, memory: float) -> float:
    """Prefetching hides most of the lesser behind the greater."""
    return max(arithmetic, memory) + 0.3 * min(arithmetic, memory)


def launch(work: float, tasks: int) -> float:
    """With few tasks, some threads idle at the end: one task's time stands for that."""
    return LAUNCH + work * (1 + 0.5 / tasks)
