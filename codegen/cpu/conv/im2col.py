"""Convolution by im2col: an explicit GEMM.

A first launch copies the patches of the whole batch into a row-major matrix, with a row for each
output pixel, and k over taps and then channels. The main loop then streams that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.conv_gemm import CpuConvGemm, KOrder
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.kernel.layout_options import channels_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, TensorType


@dataclass(frozen=True)
class CpuIm2col(CpuConvGemm):
    """Pays for a copy, so that the GEMM reads A in order whatever the input's layout."""

    name = "im2col"

    @classmethod
    def suits(cls, conv: ConvProblem) -> bool:
        return conv.groups == 1

    def k_order(self, conv: ConvProblem, data: TensorType) -> KOrder:
        return KOrder(conv, channels_last(data.rank))

    def patches(self, routine: Routine, conv: ConvProblem, pixel_axes: Sequence[int]) -> View:
        data, rank = routine.inputs[0], conv.data.rank
        matrix = routine.scratch(_patch_matrix(conv, pixel_axes))
        zero = constant(0, data.type.dtype)
        with routine.launch() as code:
            for index in Tiling.over(self.machine, matrix.type).indices(code):
                source = [*index[:2], *tap_index(conv.windows, index[2:rank], index[rank:])]
                matrix.store(code, index, data.load_or(zero, source, conv.padded_axes))
        tap_axes = [[axis] for axis in range(rank, matrix.type.rank)]
        return matrix.merged([pixel_axes, [1], *tap_axes])

    def a_bytes(self, conv: ConvProblem) -> int:
        return conv.patches.nbytes

    def cost_with(self, conv: ConvProblem, data: TensorType, gemm_cost: float) -> float:
        matrix = _patch_matrix(conv, [0, *range(2, data.rank)])
        per_vector = 3 if Strides.of(data).is_contiguous(1) else self.machine.lanes * costs.SCATTER
        return gemm_cost + Tiling.over(self.machine, matrix).cost(per_vector, 2 * matrix.nbytes)


def _patch_matrix(conv: ConvProblem, pixel_axes: Sequence[int]) -> TensorType:
    taps = range(conv.data.rank, conv.patches.rank)
    return conv.patches.with_layout(Layout((*pixel_axes, *taps, 1)))
