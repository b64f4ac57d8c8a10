"""The gradient of pooling.

Each tile of the result sums, in registers, over the windows that reach it. So nothing is
scattered, and no two tasks write one element.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from layoutc.codegen.common.unpooling import overlaps, unpool_term
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.loops.tiling import Tile, Tiling
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.ir import Node, TensorType
from layoutc.ops import Unpool, Window
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CpuUnpooling(CpuKernel):
    """Gathers from the pooled gradient, in any layout."""

    name = "unpooling"
    ops = (Unpool,)

    @classmethod
    def candidates(cls, op: Unpool, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        kernel = cls(options.machine)
        for result in options.types(node.output.type):
            tiling = kernel._tiling(op, result)
            is_whole = tiling.vector_axis is None or op.windows[tiling.vector_axis] == Window()
            per_window = 3 if is_whole else 4 * options.machine.lanes * costs.SCATTER
            nbytes = result.nbytes + sum(type.nbytes for type in node.input_types)
            cost = tiling.cost(per_window * math.prod(overlaps(op.windows)), nbytes)
            yield kernel.offer([result.layout] * len(node.inputs), [result.layout], cost)

    def lower(self, op: Unpool, routine: Routine) -> None:
        (result,), lanes = routine.outputs, self.machine.lanes
        windows = overlaps(op.windows)

        def term(tile: Tile, row: Expr, column: Expr, number: Index) -> Expr:
            return unpool_term(op, routine.inputs, tile.index(row, column), number)

        with routine.launch() as code:
            for tile in self._tiling(op, result.type).tiles(code):
                sums = reduce_tile(code, tile.shape, lanes, windows, partial(term, tile))
                for row, column in tile.elements(code):
                    result.store(code, tile.index(row, column), sums(row, column))

    def _tiling(self, op: Unpool, result: TensorType) -> Tiling:
        """A tile's rows are whole strides, so which taps they meet is known at compile time."""
        along = Tiling.over(self.machine, result).row_axis
        stride = 1 if along is None else op.strides[along]
        rows = stride * (4 // stride) or 1
        return Tiling.over(self.machine, result, rows=rows, effort=math.prod(overlaps(op.windows)))
