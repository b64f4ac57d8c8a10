"""Direct convolution: an implicit GEMM, whose A is a strided view of the input.

Nothing is copied, unless there is padding: then a first launch makes a padded copy, so that the
main loop checks no bounds. k follows the input's memory, and the weights are packed to match.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.cpu.conv.conv_gemm import CpuConvGemm, KOrder
from layoutc.codegen.cpu.loops.padding import padded_input, padding_cost
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType


@dataclass(frozen=True)
class CpuDirect(CpuConvGemm):
    """Takes any convolution, in any layout."""

    name = "direct"

    def k_order(self, conv: ConvProblem, data: TensorType) -> KOrder:
        return KOrder(conv, data.layout)

    def patches(self, routine: Routine, conv: ConvProblem, pixel_axes: Sequence[int]) -> View:
        data = padded_input(self.machine, routine, conv)
        origins = taps = data.strides
        for axis, window in enumerate(conv.windows, 2):
            origins = origins.sampled(axis, conv.result.shape[axis], window.stride)
            taps = taps.sampled(axis, window.size, window.dilation)
        strides = Strides((*origins.merged([pixel_axes]).axes, *taps.axes[1:]))
        return replace(data, strides=strides)

    def a_bytes(self, conv: ConvProblem) -> int:
        """Pixels that a stride skips are not read, but leave their cache sets unused."""
        return min(conv.padded.nbytes, conv.patches.nbytes * conv.windows[-1].stride)

    def cost_with(self, conv: ConvProblem, data: TensorType, gemm_cost: float) -> float:
        padding = padding_cost(self.machine, conv, data.layout)
        return gemm_cost * self._slowdown(conv, data) + padding

    def _slowdown(self, conv: ConvProblem, data: TensorType) -> float:
        """Channels that lie apart take a cache line each, and soon overflow the TLB."""
        if not Strides.of(data).is_contiguous(1):
            return 1 + 0.3 * min(conv.group_inputs / 64, 1)
        if data.layout.block(1) > self.k_order(conv, data).channel_block:
            return 1.5
        return 1.0 if data.layout.blocks else 1.01
