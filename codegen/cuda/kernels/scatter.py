"""Scatter: a copy of the data, and then a thread for each sequence of updates that may meet."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.scatter import (
    apply_update,
    independent_updates,
    operand_layouts,
    update_steps,
)
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.lines import LINE_THREADS, lines
from layoutc.codegen.cuda.loops.vectors import load, store, vectors
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.strides import minor_axis
from layoutc.ir import Node
from layoutc.ops import Scatter
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaScatter(CudaKernel):
    """Each thread applies its updates in order, so it needs no atomics."""

    name = "scatter"
    ops = (Scatter,)

    @classmethod
    def candidates(cls, op: Scatter, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        gpu, updates = options.machine, node.inputs[1].type
        steps = math.prod(updates.shape[axis] for axis in op.axes)
        for result in options.types(node.output.type):
            moved = 2 * updates.nbytes * (costs.SCATTER if minor_axis(result) in op.axes else 1)
            cost = costs.streaming(gpu, 2 * result.nbytes)
            cost += costs.streaming(gpu, moved, serial_loads=steps)
            yield cls(gpu).offer(operand_layouts(node, result.layout), [result.layout], cost)

    def lower(self, op: Scatter, routine: Routine) -> None:
        (data, updates, *_), (result,) = routine.inputs, routine.outputs
        with launch(routine) as code:
            for vector in vectors(code, result.type):
                store(code, result, vector, load(code, data, vector))
        with launch(routine, LINE_THREADS) as code:
            for line in lines(code, independent_updates(op, updates.type), op.axes[0]):
                for step in update_steps(code, op, updates.type):
                    apply_update(code, op, routine, [step.get(*own) for own in enumerate(line)])
