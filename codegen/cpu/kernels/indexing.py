"""Gather and resample: kernels that read at positions which other tensors give.

Both walk the result in the order of its memory. A vector is one load if its lanes share an index,
and is gathered lane by lane if not. Computed indices are checked first, by a kernel of their own.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.checked_index import checked_index
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.register_tile import TileValues, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Tile, Tiling
from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index
from layoutc.codegen.tir.formulas import weighted
from layoutc.ir import Node
from layoutc.ops import CheckIndex, Gather, Resample
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CpuCheckIndex(CpuKernel):
    """Brings indices into range, in one task, and raises the fault flag for a bad one."""

    name = "check_index"
    ops = (CheckIndex,)

    @classmethod
    def candidates(
        cls, op: CheckIndex, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        type = node.output.type
        yield cls(options.machine).offer([type.layout], [type.layout], costs.LAUNCH + 3 * type.size)

    def lower(self, op: CheckIndex, routine: Routine) -> None:
        type, fault = routine.outputs[0].type, routine.fault()
        given, result = (x.merged([range(type.rank)]) for x in (*routine.inputs, *routine.outputs))
        with routine.launch() as code, code.tasks(1), code.loop(type.size) as at:
            result.store(code, [at], checked_index(code, given[(at,)], op.extent, fault))


@dataclass(frozen=True)
class CpuGather(CpuKernel):
    """Copies the element that the indices name."""

    name = "gather"
    ops = (Gather,)

    @classmethod
    def candidates(cls, op: Gather, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        _, *indices = node.input_types
        for result in options.types(node.output.type):
            tiling = Tiling.over(options.machine, result)
            axis = tiling.vector_axis
            is_scattered = axis in op.axes or any(x.shape[axis or 0] > 1 for x in indices)
            per_vector = 2 * options.machine.lanes * costs.SCATTER if is_scattered else 2
            layouts = [broadcast_layout(result.layout, type) for type in node.input_types]
            cost = tiling.cost(per_vector, 2 * result.nbytes)
            yield cls(options.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Gather, routine: Routine) -> None:
        (data, *indices), (result,) = routine.inputs, routine.outputs
        with routine.launch() as code:
            for position in Tiling.over(self.machine, result.type).indices(code):
                source = list(position)
                for axis, view in zip(op.axes, indices, strict=True):
                    source[axis] = view[position]
                result.store(code, position, data[source])


@dataclass(frozen=True)
class CpuResample(CpuKernel):
    """Sums a table's weighted taps in registers."""

    name = "resample"
    ops = (Resample,)

    @classmethod
    def candidates(cls, op: Resample, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        data, indices, weights = node.input_types
        for result in options.types(node.output.type):
            tiling = Tiling.over(options.machine, result)
            is_scattered = tiling.vector_axis == op.axis
            per_tap = 3 * options.machine.lanes * costs.SCATTER if is_scattered else 1.5
            cost = tiling.cost(per_tap * indices.shape[1], data.nbytes + result.nbytes)
            layouts = [result.layout, indices.layout, weights.layout]
            yield cls(options.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: Resample, routine: Routine) -> None:
        (result,), taps = routine.outputs, routine.inputs[1].type.shape[1]
        with routine.launch() as code:
            for tile in Tiling.over(self.machine, result.type, effort=taps).tiles(code):
                sums = self._sums(code, op, routine, tile)
                for row, column in tile.elements(code):
                    result.store(code, tile.index(row, column), sums(row, column))

    def _sums(self, code: Code, op: Resample, routine: Routine, tile: Tile) -> TileValues:
        data, indices, weights = routine.inputs

        def term(row: Expr, column: Expr, tap: Index) -> Expr:
            position = tile.index(row, column)
            entry = position[op.axis], *tap
            return weighted(data[replace_at(position, op.axis, indices[entry])], weights[entry])

        return reduce_tile(code, tile.shape, self.machine.lanes, indices.type.shape[1:], term)
