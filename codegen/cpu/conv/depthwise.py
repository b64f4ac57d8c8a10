"""Convolution with vectors along whichever axis the layout has innermost.

With channels innermost this is depthwise convolution. With columns or the batch innermost it
suits layers with too few output channels to fill a vector.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.epilogue import Epilogue, epilogue_cost
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.register_tile import Tile, reduce_tile
from layoutc.codegen.cpu.loops.tiling import Patch, Sweep
from layoutc.codegen.cpu.loops.windows import interiors, load_cost
from layoutc.codegen.kernel.layout_options import epilogue_layouts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Conv, Window
from layoutc.passes.selection import Candidate

_ROWS = 7


@dataclass(frozen=True)
class Sliding(CpuKernel):
    name = "sliding"
    ops = (Conv,)

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        kernel, geometry = cls(menu.machine), Geometry.of(op, *node.input_types[:2])
        is_depthwise = geometry.group_inputs == geometry.group_outputs == 1
        for data in menu.types(geometry.data):
            result = geometry.result.with_layout(data.layout)
            sweep = kernel._sweep(geometry, result)
            along_channels = sweep.vector_axis == 1
            # Statistics are summed lane by lane, so each lane must have a channel of its own.
            suits_planes = not op.statistics and not data.layout.blocks
            if not (is_depthwise if along_channels else suits_planes):
                continue
            per_tap = load_cost(sweep, _all_windows(geometry), data) + 0.2
            cost = sweep.cost(geometry.depth * per_tap, data.nbytes + result.nbytes)
            cost += epilogue_cost(menu.machine, op, node, is_vectorised=True)
            cost += costs.cold(menu.machine, geometry.weights.nbytes)
            weights = _weight_layout(data.layout) if along_channels else geometry.weights.layout
            extras, results = epilogue_layouts(node, data.layout)
            yield kernel.offer([data.layout, weights, *extras], results, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        geometry = Geometry.of(op, data.type, weights.type)
        sweep = self._sweep(geometry, routine.outputs[0].type)
        epilogue = Epilogue(op, routine, self.machine.lanes, slots=math.prod(sweep.grid))
        with routine.launch() as code, code.tasks(math.prod(sweep.grid)) as (task,):
            epilogue.open(code, task, 0, geometry.result.shape[1])
            for patch in sweep.patches_of(code, unflatten(task, sweep.grid)):
                sums = self._sums(code, geometry, data, weights, patch)
                for row, column in patch.elements(code):
                    epilogue.store(code, patch.index(row, column), sums(row, column))
        epilogue.finish()

    def _sweep(self, geometry: Geometry, result: TensorType) -> Sweep:
        sweep = Sweep.over(self.machine, result, rows=_ROWS, effort=geometry.depth)
        return replace(sweep, interiors=interiors(_all_windows(geometry), geometry.data.shape))

    def _sums(
        self, code: Code, geometry: Geometry, data: View, weights: View, patch: Patch
    ) -> Tile:
        zero = constant(0, data.type.dtype)

        def term(row: Expr, column: Expr, at: Sequence[Expr]) -> Expr:
            (sample, filter, *position), (channel, *tap) = patch.index(row, column), at
            if geometry.groups > 1:
                channel += filter // geometry.group_outputs * geometry.group_inputs
            index = [sample, channel, *tap_index(geometry.windows, position, tap)]
            return data.load_or(zero, index, patch.doubtful_axes) * weights[filter, *at]

        return reduce_tile(code, patch.shape, self.machine.lanes, weights.type.shape[1:], term)


def _all_windows(geometry: Geometry) -> tuple[Window, ...]:
    return Window(), Window(), *geometry.windows


def _weight_layout(data: Layout) -> Layout:
    """Depthwise filters lie as the data's channels do: [C, 1, ...] like [1, C, ...]."""
    return data.transposed((1, 0, *range(2, len(data.order))))
