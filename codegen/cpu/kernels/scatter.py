"""Scatter: a copy of the data, and then the updates.

for each tile across the other axes:      in parallel, since their updates never meet
    for each step along the axes:         in order
        apply the tile's updates
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.scatter import (
    apply_update,
    independent_updates,
    operand_layouts,
    result_types,
    update_steps,
)
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.strides import minor_axis
from layoutc.ir import Node
from layoutc.ops import Scatter, ScatterInPlace, ScatterOverFill
from layoutc.passes.selection import Candidate

_VECTORS = 4


@dataclass(frozen=True)
class CpuScatter(CpuKernel):
    """A vector of updates is one store if its lanes share an index."""

    name = "scatter"
    ops = (Scatter, ScatterInPlace, ScatterOverFill)

    @classmethod
    def candidates(cls, op: Scatter, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        machine, (_, updates, *indices) = options.machine, node.input_types
        for result in result_types(node, options):
            axis = minor_axis(result) or 0
            is_scattered = axis in op.axes or any(x.shape[axis] > 1 for x in indices)
            per_update = 3 * costs.SCATTER if is_scattered else 3 / machine.lanes
            copying = Tiling.over(machine, result).cost(1.5, 2 * result.nbytes)
            copying *= not isinstance(op, ScatterInPlace)
            cost = copying + costs.LAUNCH + per_update * updates.size
            yield cls(machine).offer(operand_layouts(node, result.layout), [result.layout], cost)

    def lower(self, op: Scatter, routine: Routine) -> None:
        (data, updates, *_), (result,) = routine.inputs, routine.outputs
        if not isinstance(op, ScatterInPlace):
            with routine.launch() as code:
                for index in Tiling.over(self.machine, result.type).indices(code):
                    result.store(code, index, data[index])
        steps = math.prod(updates.type.shape[axis] for axis in op.axes)
        independent = independent_updates(op, updates.type)
        tiling = Tiling.over(self.machine, independent, vectors=_VECTORS, effort=steps)
        with routine.launch() as code:
            for tile in tiling.tiles(code):
                for step in update_steps(code, op, updates.type):
                    for element in tile.elements(code):
                        position = [step.get(*own) for own in enumerate(tile.index(*element))]
                        apply_update(code, op, routine, position)
