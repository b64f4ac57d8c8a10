"""Dense layers and convolutions by the fast inner product.

    for each block of rows, and block of columns:   a task
        pack the rows: for a convolution, the patches of its pixels
        for each panel of the columns:
            the main loop, and then the epilogue

Each task packs for itself, so there is one launch, and the packed rows stay in its core's cache.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.fip.base import FEWEST_ROWS, CpuFipGemm, fip_tiles, takes_fip
from layoutc.codegen.cpu.fip.main_loop import FipLoop, FipMatrix
from layoutc.codegen.cpu.gemm.base import block_sizes
from layoutc.codegen.cpu.gemm.epilogue import epilogue_cost
from layoutc.codegen.cpu.gemm.packed_rows import RowProduct
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Node
from layoutc.ops import Contraction, Conv, FipWeights, MatMul
from layoutc.passes.selection import Candidate

_ITEMSIZE = 4
_SPLITS_OF_N = 5  # into 1, 2, 4, 8 or 16 blocks


@dataclass(frozen=True)
class CpuFip(CpuFipGemm):
    """A task multiplies `block_m` rows by `block_n` columns."""

    name = "fip"
    ops = (Conv, MatMul)

    block_n: int

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        return takes_fip(node, machine)

    @classmethod
    def candidates(
        cls, op: Contraction, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        if not options.choices.winograd:
            return
        product = RowProduct.of(op, node)
        m, n, k = product.m, product.n, product.k
        kernels = cls._schedules(options.machine, m, n, k)
        for kernel in options.shortlist(kernels, lambda x: x._cost(m, n, k), cls.kind):
            cost = kernel._cost(m, n, k) + epilogue_cost(options.machine, op, node, True)
            for data, result in product.layouts(options):
                extras, results = epilogue_layouts(node, result)
                offer = kernel.offer([data, product.weights.layout, *extras], results, cost)
                yield kernel.prepared(offer, op, _weights_op(product))

    def kind(self) -> Hashable:
        return self.tile_m, self.block_n

    def lower(self, op: Contraction, routine: Routine) -> None:
        product, lanes = RowProduct.of(op, routine), self.machine.lanes
        m, n, epilogue = product.m, product.n, product.epilogue(routine, lanes)
        b, gemm = FipMatrix.of(routine, _weights_op(product)), self.balanced(m)

        grid = ceil_div(m, gemm.block_m), ceil_div(n, self.block_n)
        panels = self.block_n // self.tile_n
        with routine.launch() as code, code.tasks(*grid) as (block, across):
            loop = FipLoop(gemm, code, routine, m, product.k, block)
            loop.pack(partial(product.row, code, routine.inputs[0], lanes), b)
            for columns in code.spans(n, self.tile_n, first=across * panels, count=panels):
                for tile in loop.multiply(b, columns):
                    epilogue.store_tile(code, tile.shape, tile.index(columns.start), tile.sums)

    @classmethod
    def _schedules(cls, machine: Machine, m: int, n: int, k: int) -> Iterator[Self]:
        for tile_m, tile_n in fip_tiles(machine, m, k):
            for block_m in block_sizes(m, tile_m):
                if block_m == tile_m or block_m * k * _ITEMSIZE <= machine.l2_bytes / 2:
                    for block_n in block_sizes(n, tile_n)[:_SPLITS_OF_N]:
                        yield cls(machine, tile_m, tile_n, block_m, block_n)

    def _cost(self, m: int, n: int, k: int) -> float:
        machine, down, across = self.machine, ceil_div(m, self.block_m), ceil_div(n, self.block_n)
        a_bytes, b_bytes = m * k * _ITEMSIZE, k * n * _ITEMSIZE
        packing = across * (self.packing_cycles(m, k) + 0.5 * costs.traffic(machine, a_bytes))
        # One stream of weights comes more slowly than the several of `dense`.
        memory = costs.cold(machine, b_bytes) * (1.5 if m < FEWEST_ROWS else 1)
        memory += costs.traffic(machine, (down - 1) * b_bytes, resident=b_bytes)
        work = packing + costs.overlapped(self.compute_cycles(m, n, k), memory)
        return costs.launch(work, down * across)


def _weights_op(product: RowProduct) -> FipWeights:
    op, rank = product.op, product.weights.rank
    return FipWeights(op.channel_axes(rank)[0], op.k_axes(rank))
