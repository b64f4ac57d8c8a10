"""Scatter: a copy of the data, and then the updates, with no atomics.

`scatter` has a thread for each sequence of updates that may meet, which applies them in order.
Where sequences are few and long, as in an embedding's gradient, threads share one by its targets.
`parallel_scatter` has a thread for each update:

    claim the target          of several claims one stays, and it does not matter which
    if the claim is gone:     mark the sequence, whose updates then apply in order
    if it is not marked:      apply the update
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.scatter import (
    apply_update,
    independent_updates,
    operand_layouts,
    result_types,
    update_steps,
    update_target,
)
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, address, launch
from layoutc.codegen.cuda.loops.lines import LINE_THREADS, lines
from layoutc.codegen.cuda.loops.vectors import load, store, vectors
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import major_to_minor, minor_axis
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ir.sizes import usual
from layoutc.ops import Scatter, ScatterInPlace, ScatterOverFill
from layoutc.passes.selection import Candidate

_BUSY_THREADS, _STEPS_PER_SHARER, _MOST_SHARERS = 1 << 16, 16, 64


@dataclass(frozen=True)
class CudaScatter(CudaKernel):
    """Each thread applies its updates in order, so it needs no atomics."""

    name = "scatter"
    ops = (Scatter, ScatterInPlace, ScatterOverFill)

    @classmethod
    def candidates(cls, op: Scatter, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        gpu, updates = options.machine, node.inputs[1].type
        for result in result_types(node, options):
            moved = 2 * updates.nbytes * (costs.SCATTER if minor_axis(result) in op.axes else 1)
            steps = math.prod(updates.shape[axis] for axis in op.axes)
            copying = costs.streaming(gpu, 2 * result.nbytes) * (not isinstance(op, ScatterInPlace))
            cost = copying + cls._updating(
                gpu, moved, steps // min(_sharers(op, updates), _STEPS_PER_SHARER)
            )
            yield cls(gpu).offer(operand_layouts(node, result.layout), [result.layout], cost)

    @staticmethod
    def _updating(gpu: Gpu, nbytes: float, steps: int) -> float:
        return costs.streaming(gpu, nbytes, serial_loads=steps)

    def lower(self, op: Scatter, routine: Routine) -> None:
        _copy(op, routine)
        _update_in_order(op, routine)


@dataclass(frozen=True)
class CudaParallelScatter(CudaScatter):
    """It is fast where no index repeats, as is usual, and right in any case."""

    name = "parallel_scatter"

    @classmethod
    def may_offer(cls, node: Node, machine: Gpu) -> bool:
        """In place, its claims would be the one thing as large as the state."""
        return not isinstance(node.op, ScatterInPlace)

    @staticmethod
    def _updating(gpu: Gpu, nbytes: float, steps: int) -> float:
        return 3 * costs.streaming(gpu, nbytes, serial_loads=2) + costs.LAUNCH

    def lower(self, op: Scatter, routine: Routine) -> None:
        updates, result = routine.inputs[1].type, routine.outputs[0].type
        claims, marks = (
            routine.scratch(replace(type, dtype=DType.i32))
            for type in (result, independent_updates(op, updates))
        )
        _copy(op, routine)
        with launch(routine) as code:
            for position, step in _each_update(code, op, updates):
                _store_relaxed(code, claims, update_target(code, op, routine, position), step)
            for line in lines(code, marks.type, op.axes[0]):
                marks.store(code, line, constant(0, DType.i32))
        with launch(routine) as code:
            for position, step in _each_update(code, op, updates):
                with code.when(claims[update_target(code, op, routine, position)] != step):
                    _store_relaxed(code, marks, position, constant(1, DType.i32))
        with launch(routine) as code:
            for position, _ in _each_update(code, op, updates):
                with code.when(marks[position] == 0):
                    apply_update(code, op, routine, position)
        _update_in_order(op, routine, marks)


def _store_relaxed(code: Block, view: View, position: Index, value: Expr) -> None:
    code.call("lc_store_relaxed", address(view, position), value)


def _copy(op: Scatter, routine: Routine) -> None:
    if isinstance(op, ScatterInPlace):
        return
    data, (result,) = routine.inputs[0], routine.outputs
    with launch(routine) as code:
        for vector in vectors(code, result.type):
            store(code, result, vector, load(code, data, vector))


def _update_in_order(op: Scatter, routine: Routine, marks: View | None = None) -> None:
    updates, axis = routine.inputs[1].type, op.axes[0]
    sequences, sharers = independent_updates(op, updates), _sharers(op, updates)
    others = [other for other in major_to_minor(sequences) if other != axis]
    with (
        launch(routine, LINE_THREADS) as code,
        code.items([sharers, *(sequences.shape[other] for other in others)]) as (sharer, *place),
    ):
        own = dict(zip(others, place, strict=True))
        line = [own.get(other, 0) for other in range(updates.rank)]
        with code.when(*([marks[line] != 0] if marks else [])):
            for step in update_steps(code, op, updates):
                position = [step.get(*each) for each in enumerate(line)]
                target = update_target(code, op, routine, position)[axis]
                with code.when(*[target % sharers == sharer] * (sharers > 1)):
                    apply_update(code, op, routine, position)


def _sharers(op: Scatter, updates: TensorType) -> int:
    """The threads of one sequence. Each reads all its indices, which costs less than an update."""
    steps = usual(math.prod(updates.shape[axis] for axis in op.axes))
    sequences = max(usual(independent_updates(op, updates).size), 1)
    return max(min(_BUSY_THREADS // sequences, steps // _STEPS_PER_SHARER, _MOST_SHARERS), 1)


def _each_update(code: Block, op: Scatter, updates: TensorType) -> Iterator[tuple[Index, Expr]]:
    """Give each thread the position of one update, and its number within its sequence."""
    axes = major_to_minor(updates)
    with code.items([updates.shape[axis] for axis in axes]) as place:
        own = dict(zip(axes, place, strict=True))
        step = code.index(0)
        for axis in op.axes:
            step = step * updates.shape[axis] + own.get(axis, 0)
        yield [own.get(axis, 0) for axis in range(updates.rank)], step
