"""The parts of the analytic cost model that kernels share. Costs are cycles of the whole GPU.

The figures are estimates, and none is measured.
"""

from layoutc.codegen.cuda.gpu import Gpu
from layoutc.ir import Node

LAUNCH = 3000  # from the end of one kernel of a graph to the first loads of the next
LATENCY = 600  # of a load that misses the caches
SCATTER = 4  # how much more a warp moves if its threads do not touch neighbours


def traffic(gpu: Gpu, nbytes: float) -> float:
    """Moving activations, which stay in L2 between kernels if they are small."""
    return nbytes / (gpu.l2_rate if nbytes <= gpu.l2_bytes / 2 else gpu.memory_rate)


def cold(gpu: Gpu, nbytes: float) -> float:
    return nbytes / gpu.memory_rate


def streaming(gpu: Gpu, nbytes: float, instructions: float = 0, serial_loads: float = 1) -> float:
    """A launch without reuse. `serial_loads` are those that a thread waits for one by one."""
    issuing = instructions / (gpu.multiprocessors * gpu.fma_rate)
    return LAUNCH + max(traffic(gpu, nbytes), issuing, serial_loads * LATENCY)


def bytes_of(node: Node) -> int:
    return sum(type.nbytes for type in (*node.input_types, *node.types))
