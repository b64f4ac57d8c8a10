"""Kernels that read at positions which other tensors give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.checked_index import checked_index
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.register_tile import Tile, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Patch, Sweep
from layoutc.codegen.kernel.layout_options import following
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import weighted
from layoutc.ir import Node
from layoutc.ops import CheckIndex, Gather, Resample
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Checking(CpuKernel):
    name = "checking"
    ops = (CheckIndex,)

    @classmethod
    def candidates(cls, op: CheckIndex, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        type = node.output.type
        yield cls(menu.machine).offer([type.layout], [type.layout], costs.LAUNCH + 3 * type.size)

    def lower(self, op: CheckIndex, routine: Routine) -> None:
        type, fault = routine.outputs[0].type, routine.fault()
        given, result = (x.merged([range(type.rank)]) for x in (*routine.inputs, *routine.outputs))
        with routine.launch() as code, code.tasks(1), code.loop(type.size) as at:
            result.store(code, [at], checked_index(code, given[(at,)], op.extent, fault))


@dataclass(frozen=True)
class Gathering(CpuKernel):
    name = "gathering"
    ops = (Gather,)

    @classmethod
    def candidates(cls, op: Gather, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        _, *indices = node.input_types
        for result in menu.types(node.output.type):
            sweep = Sweep.over(menu.machine, result)
            axis = sweep.vector_axis
            is_scattered = axis in op.axes or any(x.shape[axis or 0] > 1 for x in indices)
            per_vector = 2 * menu.machine.lanes * costs.SCATTER if is_scattered else 2
            layouts = [following(result.layout, type) for type in node.input_types]
            cost = sweep.cost(per_vector, 2 * result.nbytes)
            yield cls(menu.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Gather, routine: Routine) -> None:
        (data, *indices), (result,) = routine.inputs, routine.outputs
        given = dict(zip(op.axes, indices, strict=True))
        with routine.launch() as code:
            for position in Sweep.over(self.machine, result.type).indices(code):
                source = [given[a][position] if a in given else at for a, at in enumerate(position)]
                result.store(code, position, data[source])


@dataclass(frozen=True)
class Resampling(CpuKernel):
    name = "resampling"
    ops = (Resample,)

    @classmethod
    def candidates(cls, op: Resample, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        data, indices, weights = node.input_types
        for result in menu.types(node.output.type):
            sweep = Sweep.over(menu.machine, result)
            per_tap = (
                3 * menu.machine.lanes * costs.SCATTER if sweep.vector_axis == op.axis else 1.5
            )
            cost = sweep.cost(per_tap * indices.shape[1], data.nbytes + result.nbytes)
            layouts = [result.layout, indices.layout, weights.layout]
            yield cls(menu.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Resample, routine: Routine) -> None:
        (result,), taps = routine.outputs, routine.inputs[1].type.shape[1]
        with routine.launch() as code:
            for patch in Sweep.over(self.machine, result.type, effort=taps).patches(code):
                sums = self._sums(code, op, routine, patch)
                for row, column in patch.elements(code):
                    result.store(code, patch.index(row, column), sums(row, column))

    def _sums(self, code: Code, op: Resample, routine: Routine, patch: Patch) -> Tile:
        data, indices, weights = routine.inputs

        def term(row: Expr, column: Expr, tap: Sequence[Expr]) -> Expr:
            position = patch.index(row, column)
            entry = position[op.axis], *tap
            return weighted(data[replace_at(position, op.axis, indices[entry])], weights[entry])

        return reduce_tile(code, patch.shape, self.machine.lanes, indices.type.shape[1:], term)
