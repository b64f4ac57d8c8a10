"""Pooling and local response normalisation.

    for each tile of a few rows of vectors:   in registers
        for each tap: combine what it sees    with bounds checks only in tiles at the boundary

A max pool that training needs then goes over the taps again, to find where each maximum was.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.combiners import FIRST, MAX
from layoutc.codegen.common.pooling import (
    argmax_term,
    lrn_formula,
    pool_combiner,
    pool_term,
    pooled,
)
from layoutc.codegen.common.windows import interiors, tap_index
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.register_tile import TileValues, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Tile, Tiling
from layoutc.codegen.cpu.loops.windows import load_cost
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import LRN, Pool, PoolWithPlaces
from layoutc.passes.selection import Candidate

_ROWS = 4


@dataclass(frozen=True)
class CpuPooling(CpuKernel):
    """Reads its windows in place, in any layout."""

    name = "pooling"
    ops = (Pool, LRN)

    @classmethod
    def candidates(
        cls, op: Pool | LRN, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        kernel = cls(options.machine)
        finish = operation_count(lrn_formula(op)) if isinstance(op, LRN) else 2
        for data in options.types(node.inputs[0].type):
            result = node.types[0].with_layout(data.layout)
            tiling = kernel._tiling(op, data, result)
            per_tap = load_cost(tiling, op.windows, data) + 0.5
            per_vector = math.prod(op.sizes) * per_tap + finish / options.machine.vector_ports
            cost = tiling.cost(len(node.types) * per_vector, data.nbytes + result.nbytes)
            yield kernel.offer([data.layout], [data.layout] * len(node.types), cost)

    def lower(self, op: Pool | LRN, routine: Routine) -> None:
        (data,), (result, *argmax) = routine.inputs, routine.outputs
        with routine.launch() as code:
            for tile in self._tiling(op, data.type, result.type).tiles(code):
                combined = self._combine(code, op, data, tile)
                for row, column in tile.elements(code):
                    index, value = tile.index(row, column), combined(row, column)
                    if isinstance(op, LRN):
                        value = lower_formula(code, lrn_formula(op), [data[index], value])
                    else:
                        value = pooled(op, data.type.shape, index, value, tile.boundary_axes)
                    result.store(code, index, value)
                if isinstance(op, PoolWithPlaces):
                    self._store_argmax(code, op, data, tile, combined, *argmax)

    def _store_argmax(
        self,
        code: Code,
        op: PoolWithPlaces,
        data: View,
        tile: Tile,
        maxima: TileValues,
        argmax: View,
    ) -> None:
        def term(row: Expr, column: Expr, tap: Index) -> Expr:
            index = tap_index(op.windows, tile.index(row, column), tap)
            value = data.load_or(MAX.identity(data.type.dtype), index, tile.boundary_axes)
            return argmax_term(op, tap, value, maxima(row, column))

        first = reduce_tile(code, tile.shape, self.machine.lanes, op.sizes, term, FIRST)
        for row, column in tile.elements(code):
            tap = first(row, column).astype(op.place_dtype.value)
            argmax.store(code, tile.index(row, column), tap)

    def _tiling(self, op: Pool | LRN, data: TensorType, result: TensorType) -> Tiling:
        tiling = Tiling.over(self.machine, result, rows=_ROWS, effort=math.prod(op.sizes))
        return replace(tiling, interiors=interiors(op.windows, data.shape))

    def _combine(self, code: Code, op: Pool | LRN, data: View, tile: Tile) -> TileValues:
        combiner = pool_combiner(op)
        fill = combiner.identity(data.type.dtype)

        def term(row: Expr, column: Expr, tap: Index) -> Expr:
            index = tap_index(op.windows, tile.index(row, column), tap)
            return pool_term(op, data.load_or(fill, index, tile.boundary_axes))

        return reduce_tile(code, tile.shape, self.machine.lanes, op.sizes, term, combiner)
