"""The schedule and the cost of C[m, n] = A[m, k] × B[k, n], for every kernel that is a GEMM.

m counts pixels or samples. Each element of A is broadcast, so A may lie in any layout. n counts
output channels, in vectors. B is packed in panels as wide as a tile, each read from front to back.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div
from layoutc.ir.sizes import is_fixed, maximum, minimum

_MAX_TILE_M, _MAX_GATHERED_TILE_M = 14, 8
_MAX_VECTORS = 8
_TILE_OVERHEAD = 25  # addresses, clearing, and the mispredicted end of the loop


@dataclass(frozen=True)
class CpuGemm(CpuKernel):
    """A register tile is `tile_m` by `tile_n`. A task multiplies `block_m` rows by one panel."""

    tile_m: int
    tile_n: int
    block_m: int

    @property
    def tiles_per_block(self) -> int:
        return self.block_m // self.tile_m

    def balanced(self, m: int) -> Self:
        """For a run-time m, blocks of at most `block_m` that cut it evenly. Each reads all of B."""
        if is_fixed(m):
            return self
        tiles = ceil_div(m, self.tile_m)
        blocks = maximum(ceil_div(tiles, self.tiles_per_block), 1)
        count = minimum(maximum(ceil_div(tiles, blocks), 1), self.tiles_per_block)
        return replace(self, block_m=count * self.tile_m)

    def kind(self) -> Hashable:
        """What makes schedules of one kind, among which tuning wants variety."""
        return self.tile_m, self.tile_n

    def row_tiles(self, code: Code, m: int, block: Expr) -> Iterator[Span]:
        """Loop over the tiles of a block."""
        count = self.tiles_per_block
        return code.spans(m, self.tile_m, first=block * count, count=count, edges=(4, 2))

    def compute_cycles(self, m: int, n: int, k: int) -> float:
        """For a product of these sizes, with its operands in cache."""
        total = 0.0
        for rows, down in pieces(m, self.tile_m):
            for columns, across in pieces(n, self.tile_n):
                step = _step_cycles(self.machine, rows, ceil_div(columns, self.machine.lanes))
                total += down * across * (k * step + _TILE_OVERHEAD)
        return total

    def memory_cycles(self, m: int, n: int, a_bytes: float, b_bytes: float) -> float:
        """To bring both operands to the core, as often as the blocking needs them."""
        machine, blocks, panels = self.machine, ceil_div(m, self.block_m), ceil_div(n, self.tile_n)
        b = costs.cold(machine, b_bytes)
        b += costs.traffic(machine, (blocks - 1) * b_bytes, resident=b_bytes)
        a_again = costs.traffic(machine, (panels - 1) * a_bytes, resident=a_bytes / blocks)
        return b + costs.traffic(machine, a_bytes) + a_again


def tile_shapes(
    machine: Machine, m: int, n: int, *, gathers_rows: bool = False
) -> Iterator[tuple[int, int]]:
    """The tiles that fit the registers and are worth trying on a product of this size.

    If a kernel `gathers_rows` of A, each needs a general register for its address.
    """
    most_rows = min(_MAX_GATHERED_TILE_M if gathers_rows else _MAX_TILE_M, m)
    # Beside the accumulators there are a row of the panel, and broadcast elements.
    spare = 1 if machine.registers <= 16 else 3
    for vectors in range(1, min(_MAX_VECTORS, ceil_div(n, machine.lanes)) + 1):
        tallest = min((machine.registers - vectors - spare) // vectors, most_rows)
        if m == 1:
            yield 1, vectors * machine.lanes
        elif vectors <= 4:
            for rows in range(max(min(tallest - 2, 7), 1), tallest + 1):
                yield rows, vectors * machine.lanes


def block_sizes(m: int, tile_m: int) -> list[int]:
    """Blocks of whole tiles that cut m evenly into 1, 2, 4, ... parts."""
    tiles = ceil_div(m, tile_m)
    counts = {ceil_div(tiles, 1 << shift) for shift in range(tiles.bit_length() + 1)}
    return [count * tile_m for count in sorted(counts, reverse=True)]


def pieces(extent: int, step: int) -> list[tuple[int, int]]:
    """The sizes that an extent is cut into, and how many there are of each."""
    return [(step, extent // step), (extent % step, int(extent % step > 0))]


def _step_cycles(machine: Machine, rows: int, vectors: int) -> float:
    """One step in k is bound by its ports, its issue, its weights or an FMA's latency."""
    fmas, loads = rows * vectors, rows + vectors
    issuing = (fmas + loads) / machine.issue_rate
    ports = max(fmas, loads) / machine.vector_ports
    streaming = 1.5 * vectors * machine.lanes * 4 / machine.l2_rate
    return max(ports, issuing, streaming, machine.fma_latency * 1.1) + 0.04 * rows + 0.1 * vectors
