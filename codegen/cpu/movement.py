"""Kernels that move elements, and the views that make moving them unnecessary."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.code import Code
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import Kernel
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.cpu.menu import Menu, axes_inward
from layoutc.codegen.cpu.sweep import Sweep
from layoutc.codegen.formulas import constant
from layoutc.codegen.routine import Routine
from layoutc.codegen.strides import same_memory
from layoutc.codegen.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Concat, Dimshuffle, Pad, Reshape, Slice
from layoutc.ops.axes import Pads, invert, permute, replace_at
from layoutc.passes.selection import Candidate

_MAX_SEARCHED_RANK = 6


@dataclass(frozen=True)
class Alias(Kernel):
    """No work at all: the result is the input's memory, seen in another shape or order.

    If the neighbours need other layouts, selection puts one conversion before or after it.
    """

    name = "alias"
    ops = (Dimshuffle, Reshape)

    @classmethod
    def candidates(cls, op: Dimshuffle | Reshape, node: Node, menu: Menu) -> Iterator[Candidate]:
        (data,), result = node.input_types, node.output.type
        if isinstance(op, Dimshuffle):
            back = invert(op.perm)
            sources = [*menu.layouts(data), *(x.transposed(back) for x in menu.layouts(result))]
            pairs = [(source, source.transposed(op.perm)) for source in sources]
        else:
            pairs = [(x.layout, y) for x in menu.types(data) for y in _aliases(x, result, menu)]
            pairs += [(x, y.layout) for y in menu.types(result) for x in _aliases(y, data, menu)]
            pairs.append((data.layout, result.layout))
        for source, layout in dict.fromkeys(pairs):
            yield cls(menu.machine).offer([source], [layout], cost=0)

    def lower(self, op: Dimshuffle | Reshape, routine: Routine) -> None:
        """There is nothing to launch."""


def _aliases(known: TensorType, other: TensorType, menu: Menu) -> list[Layout]:
    """A layout under which the memory of `known` holds it reshaped to `other`, if any does."""
    orders = itertools.permutations(range(other.rank)) if other.rank <= _MAX_SEARCHED_RANK else ()
    layouts = itertools.chain(menu.layouts(other), map(Layout, orders))
    matches = (layout for layout in layouts if same_memory(known, other.with_layout(layout)))
    return list(itertools.islice(matches, 1))


@dataclass(frozen=True)
class Shuffle(Kernel):
    """Any permutation, in square tiles that are read and written as whole vectors."""

    name = "shuffle"
    ops = ()

    @classmethod
    def candidates(cls, op: Dimshuffle, node: Node, menu: Menu) -> Iterator[Candidate]:
        """None: it runs only as the conversion between two layouts."""
        yield from ()

    def cost(self, source: TensorType, result: TensorType) -> float:
        sweep = self._sweep(source, result)
        is_transposing = axes_inward(source)[-1:] != axes_inward(result)[-1:]
        return sweep.cost(self.machine.lanes * 0.6 if is_transposing else 1.5, 2 * result.nbytes)

    def lower(self, op: Dimshuffle, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        source = data.type.with_shape(result.type.shape)
        sweep = self._sweep(source.with_layout(data.type.layout.transposed(op.perm)), result.type)
        with routine.launch() as code:
            for patch in sweep.patches(code):
                rows, columns = patch.shape
                staged = code.local((columns, rows), result.type.dtype.value)
                for column, row in code.tile(columns, rows, self.machine.lanes):
                    index = permute(patch.index(row, column), invert(op.perm))
                    code.store(staged, (column, row), data[index])
                for row, column in patch.elements(code):
                    result.store(code, patch.index(row, column), staged[column, row])

    def _sweep(self, source: TensorType, result: TensorType) -> Sweep:
        """Rows lie along the axis that the source has innermost."""
        sweep = Sweep.over(self.machine, result)
        *_, innermost = None, *axes_inward(source)
        if innermost == sweep.vector_axis:
            return sweep
        return replace(sweep, row_axis=innermost, rows=self.machine.lanes)


@dataclass(frozen=True)
class Copy(Kernel):
    """Concatenation, padding and slicing, in whichever layout the neighbours have."""

    name = "copy"
    ops = (Concat, Pad, Slice)

    @classmethod
    def candidates(cls, op: Concat | Pad | Slice, node: Node, menu: Menu) -> Iterator[Candidate]:
        machine = menu.machine
        larger = max((node.output.type, *node.input_types), key=lambda type: type.size)
        for layout in menu.layouts(larger):
            result = node.output.type.with_layout(layout)
            sweep = Sweep.over(machine, result)
            is_vectorised = _keeps_vectors(op, node.input_types, layout, sweep.vector_axis)
            cost = sweep.cost(
                1.5 if is_vectorised else machine.lanes * costs.SCATTER, 2 * result.nbytes
            )
            yield cls(machine).offer([layout] * len(node.inputs), [layout], cost)

    def lower(self, op: Concat | Pad | Slice, routine: Routine) -> None:
        data, (result,) = routine.inputs[0], routine.outputs
        with routine.launch() as code:
            match op:
                case Concat(axis):
                    start = 0
                    for part in routine.inputs:
                        for index in Sweep.over(self.machine, part.type).indices(code):
                            moved = replace_at(index, axis, index[axis] + start)
                            result.store(code, moved, part[index])
                        start += part.type.shape[axis]
                case Pad(pads, value):
                    copy_padded(code, self.machine, data, result, pads, value)
                case Slice(starts, steps):
                    for index in Sweep.over(self.machine, result.type).indices(code):
                        taken = [a + i * b for i, a, b in zip(index, starts, steps, strict=True)]
                        result.store(code, index, data[taken])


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
            return op.steps[axis] == 1 and op.starts[axis] % block == 0


def copy_padded(
    code: Code, machine: Machine, data: View, result: View, pads: Pads, value: float
) -> None:
    extents = data.type.shape
    interiors = {a: range(x, x + extents[a]) for a, (x, y) in enumerate(pads) if x or y}
    sweep = replace(Sweep.over(machine, result.type), interiors=interiors)
    fill = constant(value, result.type.dtype)
    for patch in sweep.patches(code):
        for row, column in patch.elements(code):
            index = patch.index(row, column)
            inner = [at - before for at, (before, _) in zip(index, pads, strict=True)]
            result.store(code, index, data.load_or(fill, inner, patch.doubtful_axes))
