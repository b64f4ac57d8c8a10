"""Kernels that move elements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import WARP, CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import load, packs, store
from layoutc.codegen.kernel.layout_options import axes_inward
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import UNROLLED, Expr, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, Shape, TensorType
from layoutc.ops import Concat, Dimshuffle, Pad, Slice
from layoutc.ops.axes import permute, replace_at
from layoutc.passes.selection import Candidate

_PARTS_PER_LAUNCH = 64  # a kernel's parameters are limited


@dataclass(frozen=True)
class Shuffle(CudaKernel):
    """Any permutation, through a tile in shared memory that is read and written in whole rows."""

    name = "shuffle"
    ops = ()

    @classmethod
    def candidates(cls, op: Dimshuffle, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        """None: it runs only as the conversion between two layouts."""
        yield from ()

    def cost(self, source: TensorType) -> float:
        return costs.streaming(self.machine, 2.5 * source.nbytes, serial_loads=1.5)

    def lower(self, op: Dimshuffle, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        data = data.merged([[axis] for axis in op.perm])
        source = data.type.with_shape(permute(data.type.shape, op.perm))
        reading = axes_inward(source.with_layout(data.type.layout.transposed(op.perm)))
        writing = axes_inward(result.type)
        with launch(routine) as code:
            if reading[-1:] == writing[-1:]:
                for pack in packs(code, result.type):
                    store(code, result, pack, load(code, data, pack))
            else:
                columns = _innermost(writing, result.type.shape, but=reading[-1:])
                rows = _innermost(reading, result.type.shape, but=columns)
                _transpose(code, data, result, rows, columns)


def _innermost(order: Sequence[int], shape: Shape, but: Sequence[int]) -> list[int]:
    """The last axes of an order, enough to fill several tiles if none of `but` comes first."""
    taken: list[int] = []
    for axis in itertools.takewhile(lambda axis: axis not in but, reversed(order)):
        if math.prod(shape[a] for a in taken) < 8 * WARP:
            taken.insert(0, axis)
    return taken


def _transpose(code: Block, data: View, result: View, rows: list[int], columns: list[int]) -> None:
    shape = result.type.shape
    groups = [a for a in range(len(shape)) if a not in (*rows, *columns)], rows, columns
    planes, height, width = (math.prod(shape[axis] for axis in group) for group in groups)
    tile = code.shared(result.type.dtype, (WARP, WARP), padding=1)
    with code.tasks(planes, ceil_div(height, WARP), ceil_div(width, WARP)) as (plane, down, across):

        def element(row: Expr, column: Expr) -> Iterator[list[Expr]]:
            flat = plane, down * WARP + row, across * WARP + column
            index: dict[int, Expr] = {}
            for group, at in zip(groups, flat, strict=True):
                index |= dict(zip(group, unflatten(at, [shape[a] for a in group]), strict=True))
            with code.when(flat[1] < height, flat[2] < width):
                yield [index[axis] for axis in range(len(shape))]

        with code.shared_out([WARP, WARP], UNROLLED) as (column, row):
            for index in element(row, column):
                tile.store(code, (row, column), data[index])
        code.barrier()
        with code.shared_out([WARP, WARP], UNROLLED) as (row, column):
            for index in element(row, column):
                result.store(code, index, tile[row, column])


@dataclass(frozen=True)
class Copy(CudaKernel):
    """Concatenation, padding and slicing, in whichever layout the neighbours have."""

    name = "copy"
    ops = (Concat, Pad, Slice)

    @classmethod
    def candidates(
        cls, op: Concat | Pad | Slice, node: Node, menu: CudaMenu
    ) -> Iterator[Candidate]:
        larger = max((node.output.type, *node.input_types), key=lambda type: type.size)
        cost = costs.streaming(menu.machine, 2 * node.output.type.nbytes)
        for layout in menu.layouts(larger):
            yield cls(menu.machine).offer([layout] * len(node.inputs), [layout], cost)

    def lower(self, op: Concat | Pad | Slice, routine: Routine) -> None:
        if isinstance(op, Concat):
            _concatenate(op.axis, routine)
            return
        (data,), (result,) = routine.inputs, routine.outputs
        fill, checked = None, []
        if isinstance(op, Pad):
            lines = [(-before, 1) for before, _ in op.pads]
            fill = constant(op.value, result.type.dtype)
            checked = [axis for axis, pads in enumerate(op.pads) if any(pads)]
        else:
            lines = list(zip(op.starts, op.steps, strict=True))
        with launch(routine) as code:
            for pack in packs(code, result.type):
                taken = [[a + i * b for i, (a, b) in zip(x, lines, strict=True)] for x in pack]
                store(code, result, pack, load(code, data, taken, fill, checked))


def _concatenate(axis: int, routine: Routine) -> None:
    start, parts = 0, [part for part in routine.inputs if part.type.size]
    for first in range(0, len(parts), _PARTS_PER_LAUNCH):
        with launch(routine) as code:
            for part in parts[first : first + _PARTS_PER_LAUNCH]:
                for pack in packs(code, part.type):
                    moved = [replace_at(index, axis, index[axis] + start) for index in pack]
                    store(code, routine.outputs[0], moved, load(code, part, pack))
                start += part.type.shape[axis]
