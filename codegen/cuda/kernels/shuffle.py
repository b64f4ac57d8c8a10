"""Dimshuffle: a transpose through shared memory.

A block reads a 32×32 tile along the source's innermost axes and writes it along the result's, so
both sides coalesce. If those are one axis, it is a plain copy by vectors.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import WARP, Gpu
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import load, store, vectors
from layoutc.codegen.kernel.base import ShuffleKernel
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import UNROLLED, Expr, ceil_div, unflatten
from layoutc.codegen.tir.strides import major_to_minor
from layoutc.codegen.tir.view import View
from layoutc.ir import Shape, TensorType
from layoutc.ir.sizes import usual
from layoutc.ops import Dimshuffle
from layoutc.ops.axes import permute


@dataclass(frozen=True)
class CudaShuffle(ShuffleKernel[Gpu]):
    """Any permutation, into any layout."""

    def cost(self, source: TensorType, result: TensorType) -> float:
        return costs.streaming(self.machine, 2.5 * source.nbytes, serial_loads=1.5)

    def lower(self, op: Dimshuffle, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        data = data.merged([[axis] for axis in op.perm])
        source = data.type.with_shape(permute(data.type.shape, op.perm))
        reading = major_to_minor(source.with_layout(data.type.layout.transposed(op.perm)))
        writing = major_to_minor(result.type)
        with launch(routine) as code:
            if reading[-1:] == writing[-1:]:
                for vector in vectors(code, result.type):
                    store(code, result, vector, load(code, data, vector))
            else:
                columns = _innermost(writing, result.type.shape, but=reading[-1:])
                rows = _innermost(reading, result.type.shape, but=columns)
                _transpose(code, data, result, rows, columns)


def _innermost(order: Sequence[int], shape: Shape, but: Sequence[int]) -> list[int]:
    """The last axes of an order, enough to fill several tiles if none of `but` comes first."""
    taken: list[int] = []
    for axis in itertools.takewhile(lambda axis: axis not in but, reversed(order)):
        if usual(math.prod(shape[a] for a in taken)) < 8 * WARP:
            taken.insert(0, axis)
    return taken


def _transpose(code: Block, data: View, result: View, rows: list[int], columns: list[int]) -> None:
    shape = result.type.shape
    groups = [a for a in range(len(shape)) if a not in (*rows, *columns)], rows, columns
    planes, height, width = (math.prod(shape[axis] for axis in group) for group in groups)
    bank = max(4 // result.type.dtype.numpy.itemsize, 1)  # in elements
    tile = code.shared(result.type.dtype, (WARP, WARP), padding=bank)
    with code.tasks(planes, ceil_div(height, WARP), ceil_div(width, WARP)) as (plane, down, across):

        def element(row: Expr, column: Expr) -> Iterator[list[Expr]]:
            flat = plane, down * WARP + row, across * WARP + column
            index: dict[int, Expr] = {}
            for group, at in zip(groups, flat, strict=True):
                index |= dict(zip(group, unflatten(at, [shape[a] for a in group]), strict=True))
            with code.when(flat[1] < height, flat[2] < width):
                yield [index[axis] for axis in range(len(shape))]

        with code.thread_loop([WARP, WARP], UNROLLED) as (column, row):
            for index in element(row, column):
                tile.store(code, (row, column), data[index])
        code.barrier()
        with code.thread_loop([WARP, WARP], UNROLLED) as (row, column):
            for index in element(row, column):
                result.store(code, index, tile[row, column])
