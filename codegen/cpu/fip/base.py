"""The tiles, the cost and the weights of every kernel that takes fast inner products."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.cpu.gemm.base import CpuGemm, pieces
from layoutc.codegen.cpu.gemm.packed_rows import RowProduct, can_equilibrate
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Algorithm, DType, Layout, Node
from layoutc.ir.sizes import highest
from layoutc.ops import Contraction, FipWeights
from layoutc.ops.fip import GROUP, RUN
from layoutc.passes.selection import Candidate, Preparation

_TILE_OVERHEAD, _ROW_OVERHEAD = 40, 30
FEWEST_ROWS = 4  # with fewer, a product waits for its weights


@dataclass(frozen=True)
class CpuFipGemm(CpuGemm):
    """A GEMM whose main loop is a `FipLoop`."""

    def compute_cycles(self, m: int, n: int, k: int) -> float:
        machine, total = self.machine, 0.0
        steps = k // GROUP * RUN + k % GROUP / 2
        for rows, down in pieces(m, self.tile_m):
            for columns, across in pieces(n, self.tile_n):
                vectors = ceil_div(columns, machine.lanes)
                ends = _TILE_OVERHEAD + 2 * rows * vectors / machine.vector_ports
                total += down * across * (steps * _step_cycles(machine, rows, vectors) + ends)
        return total

    def packing_cycles(self, m: int, k: int) -> float:
        """For one pass of A through `FipLoop.pack`."""
        return m * (_ROW_OVERHEAD + k * 0.33)

    def prepared(self, candidate: Candidate, op: Contraction, weights: FipWeights) -> Candidate:
        """With the weights in panels, and their scales in the same order."""
        order = weights.order(len(candidate.inputs[1].order))
        panels = Layout(order, ((weights.n_axis, self.tile_n),))
        # Only constants are prepared, so no kernel has this name.
        step = Preparation(1, weights, Algorithm("fold"), panels, (Layout(order), panels, panels))
        chosen = replace(candidate.op or op, fip=True)  # type: ignore[call-arg]
        return replace(candidate, op=chosen, prepare=(*candidate.prepare, step))


def takes_fip(node: Node, machine: Machine) -> bool:
    """Whether the machine and the node could gain by it, and the weights suit it."""
    assert isinstance(node.op, Contraction)
    has_rows = highest(RowProduct.of(node.op, node).m) >= FEWEST_ROWS
    return machine.add_ports > 0 and has_rows and can_equilibrate(node)


def fip_tiles(machine: Machine, m: int, k: int) -> Iterator[tuple[int, int]]:
    """The tiles that are worth trying, if one accumulator may take all of k."""
    terms = k - k // GROUP * RUN
    if k < GROUP or SUM.accumulator_dtype(DType.f32, terms) is not DType.f32:
        return
    # AVX-512 broadcasts for free only within an instruction, so each element serves one vector.
    tallest = machine.registers // 2
    for rows in range(min(tallest // 2 + 2, m), min(tallest, m) + 1):
        yield rows, machine.lanes


def _step_cycles(machine: Machine, rows: int, vectors: int) -> float:
    """Three steps in k are bound by the ports, by the loads, or by two FMAs' latency."""
    loads = 3 * rows / 2 + 3 * vectors / machine.vector_ports
    ports = 2 * rows * vectors / machine.vector_ports
    return max(ports, loads, 2.2 * machine.fma_latency) + 1.5
