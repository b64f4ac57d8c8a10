"""Concat, pad, slice and overwrite: a thread for each vector, in the order of memory.

A concat's launch has a run of blocks for each part.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.slicing import slice_index, split_start
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import load, store, vector_width, vectors
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import Node
from layoutc.ops import Concat, Overwrite, Pad, Slice
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate

_PARTS_PER_LAUNCH = 64  # a kernel's parameters are limited


@dataclass(frozen=True)
class CudaCopy(CudaKernel):
    """Works in whichever layout the neighbours have."""

    name = "copy"
    ops = (Concat, Pad, Slice)

    @classmethod
    def candidates(
        cls, op: Concat | Pad | Slice, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        larger = max((node.output.type, *node.input_types), key=lambda type: type.size)
        cost = costs.streaming(options.machine, 2 * node.output.type.nbytes)
        for layout in options.layouts(larger):
            yield cls(options.machine).offer([layout] * len(node.inputs), [layout], cost)

    def lower(self, op: Concat | Pad | Slice, routine: Routine) -> None:
        match op:
            case Concat(axis):
                _concatenate(axis, routine)
            case Pad():
                _pad(op, routine)
            case Slice():
                _slice(op, routine)


@dataclass(frozen=True)
class CudaOverwrite(CudaKernel):
    """Writes only the new part of a buffer that is updated in place."""

    name = "overwrite"
    ops = (Overwrite,)

    @classmethod
    def candidates(
        cls, op: Overwrite, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        whole, part = node.input_types
        cost = costs.streaming(options.machine, 2 * part.nbytes)
        yield cls(options.machine).offer([whole.layout, part.layout], [whole.layout], cost)

    def lower(self, op: Overwrite, routine: Routine) -> None:
        with launch(routine) as code:
            _insert(code, routine.inputs[1], routine.outputs[0], op.axis, op.start)


def _pad(op: Pad, routine: Routine) -> None:
    (data,), (result,) = routine.inputs, routine.outputs
    fill = constant(op.value, result.type.dtype)
    checked = [axis for axis, pads in enumerate(op.pads) if pads != (0, 0)]

    def source(index: Index) -> Index:
        return [at - before for at, (before, _) in zip(index, op.pads, strict=True)]

    with launch(routine) as code:
        for vector in vectors(code, result.type):
            store(code, result, vector, load(code, data, list(map(source, vector)), fill, checked))


def _slice(op: Slice, routine: Routine) -> None:
    (data,), (result,) = routine.inputs, routine.outputs
    offset, op = split_start(op, data.type)
    # The kernel has to know the offset's alignment, to load whole vectors.
    alignment = vector_width(data.type.dtype, offset)
    data = data.shifted(routine.scalar(offset // alignment).astype(Block.index_type) * alignment)
    with launch(routine) as code:
        for vector in vectors(code, result.type):
            sources = [slice_index(op, index) for index in vector]
            store(code, result, vector, load(code, data, sources))


def _concatenate(axis: int, routine: Routine) -> None:
    start, parts = 0, [part for part in routine.inputs if part.type.size != 0]
    for first in range(0, len(parts), _PARTS_PER_LAUNCH):
        with launch(routine) as code:
            for part in parts[first : first + _PARTS_PER_LAUNCH]:
                _insert(code, part, routine.outputs[0], axis, start)
                start += part.type.shape[axis]


def _insert(code: Block, part: View, whole: View, axis: int, start: int) -> None:
    for vector in vectors(code, part.type):
        moved = [replace_at(index, axis, index[axis] + start) for index in vector]
        store(code, whole, moved, load(code, part, vector))
