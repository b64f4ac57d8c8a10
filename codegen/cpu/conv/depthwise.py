"""Depthwise convolution, and any other that is too thin for a GEMM.

    for each tile of a few rows of vectors:   in registers
        for each channel of the group, and tap:
            tile += data * weight             with bounds checks only in tiles at the boundary

Vectors lie along the layout's innermost axis. That is the channels for depthwise filters; columns
or the batch suit layers with too few filters to fill a vector.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.common.windows import interiors
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue, epilogue_cost
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.register_tile import TileValues, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Tile, Tiling
from layoutc.codegen.cpu.loops.windows import load_cost
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ir.sizes import is_fixed, lowest
from layoutc.ops import Conv, Convolution, IntegerConv, Window
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate

_ROWS = 7


@dataclass(frozen=True)
class CpuDepthwise(CpuKernel):
    """Reads its windows in place, and keeps the data's layout."""

    name = "depthwise"
    ops = (Conv, IntegerConv)
    match = staticmethod(match_statistics)

    @classmethod
    def candidates(
        cls, op: Convolution, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        kernel, conv = cls(options.machine), ConvProblem.of(op, *node.input_types[:2])
        for data in options.types(conv.data):
            result = conv.result.with_layout(data.layout)
            tiling = kernel._tiling(conv, result)
            along_channels = tiling.vector_axis == 1
            # Statistics are summed lane by lane, so each lane must have a channel of its own.
            suits_planes = not op.statistics and not data.layout.blocks
            if not (conv.is_depthwise if along_channels else suits_planes):
                continue
            per_tap = load_cost(tiling, _all_windows(conv), data) + 0.2
            per_tap *= 2 / options.machine.vector_ports
            cost = tiling.cost(conv.k * per_tap, data.nbytes + result.nbytes)
            cost += epilogue_cost(options.machine, op, node, is_vectorised=True)
            cost += costs.cold(options.machine, conv.weights.nbytes)
            weights = _weight_layout(data.layout) if along_channels else conv.weights.layout
            extras, results = epilogue_layouts(node, data.layout)
            yield kernel.offer([data.layout, weights, *extras], results, cost)

    def lower(self, op: Convolution, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        conv = ConvProblem.of(op, data.type, weights.type)
        tiling = self._tiling(conv, routine.outputs[0].type)
        epilogue = CpuEpilogue(op, routine, self.machine.lanes, slots=math.prod(tiling.grid))
        with routine.launch() as code, code.tasks(math.prod(tiling.grid)) as (task,):
            epilogue.open(code, task, 0, conv.result.shape[1])
            for tile in tiling.tiles_of(code, unflatten(task, tiling.grid)):
                sums = self._sums(code, op, conv, data, weights, tile)
                self._store(code, epilogue, conv, tile, sums)
        epilogue.finish()

    def _tiling(self, conv: ConvProblem, result: TensorType) -> Tiling:
        tiling = Tiling.over(self.machine, result, rows=_ROWS, effort=conv.k)
        inner = interiors(_all_windows(conv), conv.data.shape)
        if (axis := _masked_axis(conv, tiling)) is None:
            return replace(tiling, interiors=inner)
        shape = replace_at(result.shape, axis, ceil_div(result.shape[axis], _ROWS) * _ROWS)
        inner[axis] = conv.windows[axis - 2].interior(conv.data.shape[axis])
        return replace(tiling, type=replace(result, shape=shape), interiors=inner)

    def _store(
        self, code: Code, epilogue: CpuEpilogue, conv: ConvProblem, tile: Tile, sums: TileValues
    ) -> None:
        axis, (rows, columns) = _masked_axis(conv, tile.tiling), tile.shape
        if axis is not None and axis in tile.boundary_axes:
            rows = tirx.min(conv.result.shape[axis] - tile.spans[axis].start, rows)
            with code.loop(rows) as row:
                for column in code.vectors(columns, self.machine.lanes):
                    epilogue.store(code, tile.index(row, column), sums(row, column))
            return
        epilogue.store_tile(code, tile.shape, tile.index, sums)

    def _sums(
        self, code: Code, op: Convolution, conv: ConvProblem, data: View, weights: View, tile: Tile
    ) -> TileValues:
        fill, masked = constant(op.padding, data.type.dtype), _masked_axis(conv, tile.tiling)
        checked = [axis for axis in tile.boundary_axes if axis != masked]

        def term(row: Expr, column: Expr, k: Index) -> Expr:
            output = tile.index(row, column)
            index = conv.data_index(output, k)
            if masked is not None and masked in tile.boundary_axes:
                seen = _masked_load(data, index, masked, checked)
            else:
                seen = data.load_or(fill, index, checked)
            x, weight = converted([seen, weights[output[1], *k]], op.sum_dtype(data.type))
            return x * weight

        return reduce_tile(code, tile.shape, self.machine.lanes, weights.type.shape[1:], term)


def _masked_axis(conv: ConvProblem, tiling: Tiling) -> int | None:
    """The axis of the tiles' rows, if it has a run-time size.

    No check along it folds then, and a branch for each tap would cost more than the tap. So tiles
    at the boundary mask what they load. The last one may then overhang, and needs no more code.
    """
    axis = tiling.row_axis
    if tiling.vector_axis != 1 or axis is None or axis < 2 or conv.data.dtype is not DType.f32:
        return None
    extent = conv.data.shape[axis]
    return None if is_fixed(extent) or lowest(extent) < 1 else axis


def _masked_load(data: View, position: Index, axis: int, checked: Sequence[int]) -> Expr:
    at, extent = position[axis], data.type.shape[axis]
    nearest = replace_at(position, axis, tirx.min(tirx.max(at, 0), extent - 1))
    bits = tirx.reinterpret("int32", data.load_or(constant(0, DType.f32), nearest, checked))
    mask = ((at - extent) & ~at) >> 63  # all ones within the axis
    return tirx.reinterpret("float32", bits & mask.astype("int32"))


def _all_windows(conv: ConvProblem) -> tuple[Window, ...]:
    return Window(), Window(), *conv.windows


def _weight_layout(data: Layout) -> Layout:
    """Depthwise filters lie as the data's channels do: [C, 1, ...] like [1, C, ...]."""
    return data.transposed((1, 0, *range(2, len(data.order))))
