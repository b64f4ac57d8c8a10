"""Copying a tensor into a larger one, with a border of one value."""

from collections.abc import Iterator, Sequence

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout
from layoutc.ops.axes import Pads, replace_at


def padded_input(machine: Machine, routine: Routine, conv: ConvProblem) -> View:
    """A convolution's data, after a launch that pads it if it has padding."""
    data = routine.inputs[0]
    if not conv.padded_axes:
        return data
    padded = routine.scratch(conv.padded.with_layout(data.type.layout))
    with routine.launch() as code:
        copy_padded(code, machine, data, padded, conv.pads, value=0)
    return padded


def padding_cost(machine: Machine, conv: ConvProblem, layout: Layout) -> float:
    """Of `padded_input`."""
    if not conv.padded_axes:
        return 0
    padded = conv.padded.with_layout(layout)
    return Tiling.over(machine, padded).cost(2, 2 * padded.nbytes)


def copy_padded(
    code: Code, machine: Machine, data: View, result: View, pads: Pads, value: float
) -> None:
    """The inside is a plain copy, and each border a fill, so nothing checks bounds."""
    starts, shape = [before for before, _ in pads], list(data.type.shape)

    def region(sizes: Sequence[int]) -> Iterator[list[Expr]]:
        type = result.type.with_shape(tuple(sizes)).with_layout(result.type.layout)
        return Tiling.over(machine, type).indices(code) if type.size != 0 else iter(())

    def moved(index: Index, corner: Sequence[int]) -> list[Expr]:
        return [at + start for at, start in zip(index, corner, strict=True)]

    for index in region(shape):
        result.store(code, moved(index, starts), *converted([data[index]], result.type.dtype))
    for axis in reversed(result.type.layout.order):
        before, after = pads[axis]
        for start, size in ((0, before), (before + shape[axis], after)):
            for index in region(replace_at(shape, axis, size)):
                place = moved(index, replace_at(starts, axis, start))
                result.store(code, place, constant(value, result.type.dtype))
        starts[axis], shape[axis] = 0, result.type.shape[axis]
