"""What the kernels for a filter's gradient share: a GEMM whose k is the pixels, with split-K.

k is cut into a fixed number of parts, each with sums of its own. A last launch adds the parts in
order, so the result does not depend on the threads.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.base import CpuGemm
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue, epilogue_cost
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.loops.tiling import Tile, Tiling
from layoutc.codegen.kernel.layout_options import filters_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, index
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import FilterGradient
from layoutc.passes.selection import Candidate

TASKS = 32  # enough to share among many threads


@dataclass(frozen=True)
class CpuFilterGradient(CpuGemm):
    """m counts channels and taps, and n filters. k goes in blocks, which `split_k` parts share."""

    ops = (FilterGradient,)

    split_k: int

    def offer_for(
        self, op: FilterGradient, node: Node, data: TensorType, gradient: TensorType, cost: float
    ) -> Candidate:
        """`cost` is that of the partial sums."""
        result = node.output.type
        extras, results = epilogue_layouts(node, filters_last(result.rank))
        cost += epilogue_cost(self.machine, op, node, is_vectorised=True)
        cost += costs.LAUNCH + costs.traffic(self.machine, 2 * self.split_k * result.nbytes)
        return self.offer([data.layout, gradient.layout, *extras], results, cost)

    def partial_sums(self, routine: Routine) -> View:
        """By part, and then as the result. In memory the taps come first, and the filters last."""
        result = routine.outputs[0].type
        layout = Layout((0, *range(3, result.rank + 1), 2, 1))
        return routine.scratch(TensorType(result.dtype, (self.split_k, *result.shape), layout))

    def k_blocks_of(self, code: Code, part: Expr, k_blocks: int) -> Iterator[Expr]:
        """Loop over one part's share of all the k-blocks."""
        first, stop = (index(at) * k_blocks // self.split_k for at in (part, part + 1))
        with code.loop(stop - first) as at:
            yield first + at

    def add_parts(self, op: FilterGradient, routine: Routine, sums: View) -> None:
        lanes, result = self.machine.lanes, routine.outputs[0].type
        epilogue = CpuEpilogue(op, routine, lanes)
        tiling = Tiling.over(self.machine, result, vectors=4, effort=self.split_k)

        def term(tile: Tile, row: Expr, column: Expr, part: Index) -> Expr:
            return sums[*part, *tile.index(row, column)]

        with routine.launch() as code:
            for tile in tiling.tiles(code):
                total = reduce_tile(code, tile.shape, lanes, [self.split_k], partial(term, tile))
                for row, column in tile.elements(code):
                    epilogue.store(code, tile.index(row, column), total(row, column))
