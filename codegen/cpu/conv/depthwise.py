"""Depthwise convolution, and any other that is too thin for a GEMM.

    for each tile of a few rows of vectors:   in registers
        for each channel of the group, and tap:
            tile += data * weight             with bounds checks only in tiles at the boundary

Vectors lie along the layout's innermost axis. That is the channels for depthwise filters; columns
or the batch suit layers with too few filters to fill a vector.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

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
from layoutc.codegen.tir.builder import Code, Expr, Index, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Conv, Window
from layoutc.passes.selection import Candidate

_ROWS = 7


@dataclass(frozen=True)
class CpuDepthwise(CpuKernel):
    """Reads its windows in place, and keeps the data's layout."""

    name = "depthwise"
    ops = (Conv,)
    match = staticmethod(match_statistics)

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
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
            cost = tiling.cost(conv.k * per_tap, data.nbytes + result.nbytes)
            cost += epilogue_cost(options.machine, op, node, is_vectorised=True)
            cost += costs.cold(options.machine, conv.weights.nbytes)
            weights = _weight_layout(data.layout) if along_channels else conv.weights.layout
            extras, results = epilogue_layouts(node, data.layout)
            yield kernel.offer([data.layout, weights, *extras], results, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        conv = ConvProblem.of(op, data.type, weights.type)
        tiling = self._tiling(conv, routine.outputs[0].type)
        epilogue = CpuEpilogue(op, routine, self.machine.lanes, slots=math.prod(tiling.grid))
        with routine.launch() as code, code.tasks(math.prod(tiling.grid)) as (task,):
            epilogue.open(code, task, 0, conv.result.shape[1])
            for tile in tiling.tiles_of(code, unflatten(task, tiling.grid)):
                sums = self._sums(code, conv, data, weights, tile)
                for row, column in tile.elements(code):
                    epilogue.store(code, tile.index(row, column), sums(row, column))
        epilogue.finish()

    def _tiling(self, conv: ConvProblem, result: TensorType) -> Tiling:
        tiling = Tiling.over(self.machine, result, rows=_ROWS, effort=conv.k)
        return replace(tiling, interiors=interiors(_all_windows(conv), conv.data.shape))

    def _sums(
        self, code: Code, conv: ConvProblem, data: View, weights: View, tile: Tile
    ) -> TileValues:
        zero = constant(0, data.type.dtype)

        def term(row: Expr, column: Expr, k: Index) -> Expr:
            output = tile.index(row, column)
            seen = data.load_or(zero, conv.data_index(output, k), tile.boundary_axes)
            return seen * weights[output[1], *k]

        return reduce_tile(code, tile.shape, self.machine.lanes, weights.type.shape[1:], term)


def _all_windows(conv: ConvProblem) -> tuple[Window, ...]:
    return Window(), Window(), *conv.windows


def _weight_layout(data: Layout) -> Layout:
    """Depthwise filters lie as the data's channels do: [C, 1, ...] like [1, C, ...]."""
    return data.transposed((1, 0, *range(2, len(data.order))))
