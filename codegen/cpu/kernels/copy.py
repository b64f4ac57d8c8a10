"""Concat, pad and slice: a vector at a time, in the order of memory.

Where a concat's parts lie end to end, each gets a launch of its own, which planning drops if it
can have the part computed in place.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.slicing import slice_index, split_start
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.padding import copy_padded
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Layout, Node, TensorType
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Concat, Overwrite, Pad, Slice
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate

_IN_PLACE = 1  # the cost of a concat whose parts are computed where they belong


@dataclass(frozen=True)
class CpuCopy(CpuKernel):
    """Works in whichever layout the neighbours have."""

    name = "copy"
    ops = (Concat, Pad, Slice)

    @classmethod
    def candidates(
        cls, op: Concat | Pad | Slice, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        machine = options.machine
        larger = max((node.output.type, *node.input_types), key=lambda type: type.size)
        for layout in options.layouts(larger):
            result = node.output.type.with_layout(layout)
            tiling = Tiling.over(machine, result)
            is_vectorised = _keeps_vectors(op, node.input_types, layout, tiling.vector_axis)
            per_vector = 1.5 if is_vectorised else machine.lanes * costs.SCATTER
            cost = tiling.cost(per_vector, 2 * result.nbytes)
            if isinstance(op, Concat) and _part_offsets(op.axis, node.input_types, result):
                cost = _IN_PLACE
            yield cls(machine).offer([layout] * len(node.inputs), [layout], cost)

    def lower(self, op: Concat | Pad | Slice, routine: Routine) -> None:
        match op:
            case Concat(axis):
                self._concatenate(axis, routine)
            case Pad(pads, value):
                (data,), (result,) = routine.inputs, routine.outputs
                with routine.launch() as code:
                    copy_padded(code, self.machine, data, result, pads, value)
            case Slice():
                self._slice(op, routine)

    def _slice(self, op: Slice, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        offset, op = split_start(op, data.type)
        data = data.shifted(routine.scalar(offset))
        with routine.launch() as code:
            for index in Tiling.over(self.machine, result.type).indices(code):
                source = slice_index(op, index)
                for axis, _ in data.type.layout.blocks:
                    if op.steps[axis] < 0:  # see `llvm._flattened`
                        source[axis] = code.let(code.index(source[axis]))
                result.store(code, index, data[source])

    def _concatenate(self, axis: int, routine: Routine) -> None:
        (result,), types = routine.outputs, [part.type for part in routine.inputs]
        starts = [*itertools.accumulate((type.shape[axis] for type in types), initial=0)]
        if result.type.layout.block(axis) == 1:  # so that parts of run-time lengths share code
            starts = [start if is_fixed(start) else routine.scalar(start) for start in starts[:-1]]
        filled = [at for at, type in enumerate(types) if type.size != 0]
        offsets = _part_offsets(axis, types, result.type)
        by_launch = [[at] for at in filled] if offsets else [filled]
        for parts in by_launch:
            with routine.launch() as code:
                for at in parts:
                    for index in Tiling.over(self.machine, types[at]).indices(code):
                        moved = replace_at(index, axis, index[axis] + starts[at])
                        result.store(code, moved, routine.inputs[at][index])
            if offsets:
                routine.parts[parts[0]] = offsets[parts[0]], routine.launches[-1]


@dataclass(frozen=True)
class CpuOverwrite(CpuKernel):
    """Writes only the new part of a buffer that is updated in place."""

    name = "overwrite"
    ops = (Overwrite,)

    @classmethod
    def candidates(
        cls, op: Overwrite, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        whole, part = node.input_types
        cost = Tiling.over(options.machine, part).cost(1.5, 2 * part.nbytes)
        yield cls(options.machine).offer([whole.layout, part.layout], [whole.layout], cost)

    def lower(self, op: Overwrite, routine: Routine) -> None:
        (_, part), (result,) = routine.inputs, routine.outputs
        with routine.launch() as code:
            for index in Tiling.over(self.machine, part.type).indices(code):
                moved = replace_at(index, op.axis, index[op.axis] + op.start)
                result.store(code, moved, part[index])


def _part_offsets(axis: int, parts: Sequence[TensorType], whole: TensorType) -> list[int]:
    """Where each part starts in the whole, if they lie there one after another."""
    layout = whole.layout
    outer = layout.order[: layout.order.index(axis)]
    is_outermost = all(whole.shape[other] == 1 for other in outer)
    has_whole_blocks = all(part.shape[axis] % layout.block(axis) == 0 for part in parts[:-1])
    if not (is_outermost and has_whole_blocks):
        return []
    sizes = (part.with_layout(layout).nbytes for part in parts[:-1])
    return list(itertools.accumulate(sizes, initial=0))


def _keeps_vectors(
    op: Concat | Pad | Slice, inputs: Sequence[TensorType], layout: Layout, axis: int | None
) -> bool:
    """Whether a vector along `axis` on one side of the copy is a vector on the other."""
    if axis is None:
        return True
    block = layout.block(axis)
    match op:
        case Concat():
            return op.axis != axis or all(type.shape[axis] % block == 0 for type in inputs[:-1])
        case Pad():
            return op.pads[axis][0] % block == 0
        case Slice():
            return op.steps[axis] == 0 or (op.steps[axis] == 1 and op.starts[axis] % block == 0)
