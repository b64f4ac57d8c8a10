"""Pooling and local response normalisation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.common.combiners import FIRST, MAX, SUM
from layoutc.codegen.common.windows import inverse_count, normalisation, place_if_equal, tap_index
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.register_tile import Tile, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Patch, Sweep
from layoutc.codegen.cpu.loops.windows import interiors, load_cost
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import LRN, Pool, PoolWithPlaces
from layoutc.passes.selection import Candidate

_ROWS = 4


@dataclass(frozen=True)
class Pooling(CpuKernel):
    name = "pooling"
    ops = (Pool, LRN)

    @classmethod
    def candidates(cls, op: Pool | LRN, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        kernel = cls(menu.machine)
        finish = operation_count(normalisation(op)) if isinstance(op, LRN) else 2
        for data in menu.types(node.inputs[0].type):
            result = node.types[0].with_layout(data.layout)
            sweep = kernel._sweep(op, data, result)
            per_tap = load_cost(sweep, op.windows, data) + 0.5
            per_vector = math.prod(op.sizes) * per_tap + finish / menu.machine.vector_ports
            cost = sweep.cost(len(node.types) * per_vector, data.nbytes + result.nbytes)
            yield kernel.offer([data.layout], [data.layout] * len(node.types), cost)

    def lower(self, op: Pool | LRN, routine: Routine) -> None:
        (data,), (result, *places) = routine.inputs, routine.outputs
        with routine.launch() as code:
            for patch in self._sweep(op, data.type, result.type).patches(code):
                combined = self._combine(code, op, data, patch)
                for row, column in patch.elements(code):
                    index, value = patch.index(row, column), combined(row, column)
                    if isinstance(op, LRN):
                        value = lower_formula(code, normalisation(op), [data[index], value])
                    elif op.kind == "mean":
                        value *= inverse_count(
                            op, data.type.shape, data.type.dtype, index, patch.doubtful_axes
                        )
                    result.store(code, index, value)
                if isinstance(op, PoolWithPlaces):
                    self._find_places(code, op, data, patch, combined, *places)

    def _find_places(
        self, code: Code, op: PoolWithPlaces, data: View, patch: Patch, maxima: Tile, places: View
    ) -> None:
        def term(row: Expr, column: Expr, tap: Sequence[Expr]) -> Expr:
            index = tap_index(op.windows, patch.index(row, column), tap)
            value = data.load_or(MAX.identity(data.type.dtype), index, patch.doubtful_axes)
            return place_if_equal(op, tap, value, maxima(row, column))

        first = reduce_tile(code, patch.shape, self.machine.lanes, op.sizes, term, FIRST)
        for row, column in patch.elements(code):
            place = first(row, column).astype(op.place_dtype.value)
            places.store(code, patch.index(row, column), place)

    def _sweep(self, op: Pool | LRN, data: TensorType, result: TensorType) -> Sweep:
        sweep = Sweep.over(self.machine, result, rows=_ROWS, effort=math.prod(op.sizes))
        return replace(sweep, interiors=interiors(op.windows, data.shape))

    def _combine(self, code: Code, op: Pool | LRN, data: View, patch: Patch) -> Tile:
        combiner = MAX if isinstance(op, Pool) and op.kind == "max" else SUM
        fill = combiner.identity(data.type.dtype)

        def term(row: Expr, column: Expr, tap: Sequence[Expr]) -> Expr:
            index = tap_index(op.windows, patch.index(row, column), tap)
            value = data.load_or(fill, index, patch.doubtful_axes)
            return value * value if isinstance(op, LRN) else value

        return reduce_tile(code, patch.shape, self.machine.lanes, op.sizes, term, combiner)
