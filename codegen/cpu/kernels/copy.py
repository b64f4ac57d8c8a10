"""Kernels that move elements."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.tiling import Sweep
from layoutc.codegen.cpu.loops.transpose import transposing_cost, write_transposed
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Concat, Dimshuffle, Pad, Slice
from layoutc.ops.axes import Pads, invert, permute, replace_at
from layoutc.passes.selection import Candidate

_IN_PLACE = 1  # the cost of a concat whose parts are computed where they belong


@dataclass(frozen=True)
class Shuffle(CpuKernel):
    """Any permutation, into any layout."""

    name = "shuffle"
    ops = ()

    @classmethod
    def candidates(cls, op: Dimshuffle, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        """None: it runs only as the conversion between two layouts."""
        yield from ()

    def cost(self, source: TensorType, result: TensorType) -> float:
        return transposing_cost(self.machine, source.layout, result, 1, 2 * result.nbytes)

    def lower(self, op: Dimshuffle, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        source, back = data.type.layout.transposed(op.perm), invert(op.perm)
        with routine.launch() as code:
            write_transposed(code, self.machine, source, result, lambda at: data[permute(at, back)])


@dataclass(frozen=True)
class Copy(CpuKernel):
    """Concatenation, padding and slicing, in whichever layout the neighbours have."""

    name = "copy"
    ops = (Concat, Pad, Slice)

    @classmethod
    def candidates(cls, op: Concat | Pad | Slice, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        machine = menu.machine
        larger = max((node.output.type, *node.input_types), key=lambda type: type.size)
        for layout in menu.layouts(larger):
            result = node.output.type.with_layout(layout)
            sweep = Sweep.over(machine, result)
            is_vectorised = _keeps_vectors(op, node.input_types, layout, sweep.vector_axis)
            cost = sweep.cost(
                1.5 if is_vectorised else machine.lanes * costs.SCATTER, 2 * result.nbytes
            )
            if isinstance(op, Concat) and _part_offsets(op.axis, node.input_types, result):
                cost = _IN_PLACE
            yield cls(machine).offer([layout] * len(node.inputs), [layout], cost)

    def lower(self, op: Concat | Pad | Slice, routine: Routine) -> None:
        data, (result,) = routine.inputs[0], routine.outputs
        if isinstance(op, Concat):
            self._concatenate(op.axis, routine)
            return
        with routine.launch() as code:
            match op:
                case Pad(pads, value):
                    copy_padded(code, self.machine, data, result, pads, value)
                case Slice(starts, steps):
                    for index in Sweep.over(self.machine, result.type).indices(code):
                        taken = [a + i * b for i, a, b in zip(index, starts, steps, strict=True)]
                        for axis, _ in data.type.layout.blocks:
                            if steps[axis] < 0:  # see `llvm._flattened`
                                taken[axis] = code.let(code.index(taken[axis]))
                        result.store(code, index, data[taken])

    def _concatenate(self, axis: int, routine: Routine) -> None:
        (result,), types = routine.outputs, [part.type for part in routine.inputs]
        starts = [*itertools.accumulate((type.shape[axis] for type in types), initial=0)]
        filled = [at for at, type in enumerate(types) if type.size]
        offsets = _part_offsets(axis, types, result.type)
        for parts in [[at] for at in filled] if offsets else [filled]:
            with routine.launch() as code:
                for at in parts:
                    for index in Sweep.over(self.machine, types[at]).indices(code):
                        moved = replace_at(index, axis, index[axis] + starts[at])
                        result.store(code, moved, routine.inputs[at][index])
            if offsets:
                routine.parts[parts[0]] = offsets[parts[0]], routine.launches[-1]


def _part_offsets(axis: int, parts: Sequence[TensorType], whole: TensorType) -> list[int]:
    """Where each part starts in the whole, if they lie there one after another."""
    layout = whole.layout
    outer = layout.order[: layout.order.index(axis)]
    if any(whole.shape[a] > 1 for a in outer) or any(
        x.shape[axis] % layout.block(axis) for x in parts[:-1]
    ):
        return []
    return [*itertools.accumulate((x.with_layout(layout).nbytes for x in parts[:-1]), initial=0)]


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


def padded_input(machine: Machine, routine: Routine, geometry: Geometry) -> View:
    """A convolution's data, after a launch that pads it if it has padding."""
    data = routine.inputs[0]
    if not geometry.is_padded:
        return data
    padded = routine.scratch(geometry.padded.with_layout(data.type.layout))
    with routine.launch() as code:
        copy_padded(code, machine, data, padded, geometry.pads, value=0)
    return padded


def copy_padded(
    code: Code, machine: Machine, data: View, result: View, pads: Pads, value: float
) -> None:
    """The inside is a plain copy, and each border a fill, so nothing checks bounds."""
    starts, shape = [before for before, _ in pads], list(data.type.shape)

    def region(sizes: Sequence[int]) -> Iterator[list[Expr]]:
        type = result.type.with_shape(tuple(sizes)).with_layout(result.type.layout)
        return Sweep.over(machine, type).indices(code) if type.size else iter(())

    def moved(index: Sequence[Expr], corner: Sequence[int]) -> list[Expr]:
        return [at + start for at, start in zip(index, corner, strict=True)]

    for index in region(shape):
        result.store(code, moved(index, starts), data[index])
    for axis in reversed(result.type.layout.order):
        before, after = pads[axis]
        for start, size in ((0, before), (before + shape[axis], after)):
            for index in region(replace_at(shape, axis, size)):
                place = moved(index, replace_at(starts, axis, start))
                result.store(code, place, constant(value, result.type.dtype))
        starts[axis], shape[axis] = 0, result.type.shape[axis]
