"""Kernels that walk along one axis in order."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.combiners import COMBINERS
from layoutc.codegen.common.top_k import write_top_k
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.tiling import Sweep
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import converted
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import Accumulate, TopK
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


def _starts(type: TensorType, axis: int) -> TensorType:
    """One element for each line along the axis."""
    return type.with_shape(replace_at(type.shape, axis, 1)).with_layout(type.layout)


@dataclass(frozen=True)
class Running(CpuKernel):
    """Neighbouring lines share a vector."""

    name = "running"
    ops = (Accumulate,)

    @classmethod
    def candidates(cls, op: Accumulate, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        for type in menu.arriving(node.output.type):
            sweep = Sweep.over(menu.machine, type)
            per_vector = (
                2 * menu.machine.lanes * costs.SCATTER if sweep.vector_axis == op.axis else 4
            )
            cost = sweep.cost(per_vector, 2 * type.nbytes)
            yield cls(menu.machine).offer([type.layout], [type.layout], cost)

    def lower(self, op: Accumulate, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        length, combiner = data.type.shape[op.axis], COMBINERS[op.kind]
        sweep = Sweep.over(self.machine, _starts(data.type, op.axis), effort=length)
        dtype, wide = data.type.dtype, combiner.accumulator_dtype(data.type.dtype, length)
        with routine.launch() as code:
            for patch in sweep.patches(code):
                totals = View.local(code, TensorType.plain(wide, patch.shape))
                for element in patch.elements(code):
                    totals.store(code, element, *converted([data[patch.index(*element)]], wide))
                    result.store(code, patch.index(*element), data[patch.index(*element)])
                with code.loop(length, start=1) as step:
                    for element in patch.elements(code):
                        index = replace_at(patch.index(*element), op.axis, step)
                        (term,) = converted([data[index]], wide)
                        totals.store(code, element, combiner.combine(totals[element], term))
                        result.store(code, index, *converted([totals[element]], dtype))


@dataclass(frozen=True)
class Heap(CpuKernel):
    name = "heap"
    ops = (TopK,)

    @classmethod
    def candidates(cls, op: TopK, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        for data in menu.arriving(node.inputs[0].type):
            cost = costs.LAUNCH + 3 * data.size + costs.traffic(menu.machine, data.nbytes)
            yield cls(menu.machine).offer([data.layout], [data.layout] * 2, cost)

    def lower(self, op: TopK, routine: Routine) -> None:
        with routine.launch() as code:
            for line in self._lines(code, routine.inputs[0].type, op.axis):
                write_top_k(code, op, line, *routine.inputs, *routine.outputs)

    def _lines(self, code: Code, data: TensorType, axis: int) -> Iterator[list[Expr]]:
        effort = 4 * data.shape[axis]
        sweep = Sweep(self.machine, _starts(data, axis), None, None, 1, 1, effort=effort)
        return sweep.indices(code)
