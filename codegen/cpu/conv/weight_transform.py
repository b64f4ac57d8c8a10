"""Winograd's transform of weights that are computed at run time: G g Gᵀ.

A task takes one panel of filters and a stretch of channels. Vectors lie across the filters.
"""

from dataclasses import dataclass

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.winograd_transform import (
    tile_in,
    tile_into,
    transform,
    transform_cycles,
)
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.base import AuxiliaryKernel
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import TensorType
from layoutc.ops import WinogradWeights
from layoutc.ops.winograd import transforms

_CHANNELS_PER_TASK = 32


@dataclass(frozen=True)
class CpuWeightTransform(AuxiliaryKernel[Machine]):
    """Writes straight into the panels that the GEMM reads."""

    name = "weight_transform"

    def cost(self, op: WinogradWeights, weights: TensorType) -> float:
        outputs, inputs, _, taps = weights.shape
        vectors = inputs * ceil_div(outputs, self.machine.lanes)
        arithmetic = vectors * transform_cycles(transforms(op.tile, taps).weights)
        writing = 2 * op.infer([weights])[0].nbytes
        return costs.LAUNCH + arithmetic + costs.traffic(self.machine, weights.nbytes + writing)

    def lower(self, op: WinogradWeights, routine: Routine) -> None:
        (weights,), (result,) = routine.inputs, routine.outputs
        outputs, inputs, _, taps = weights.type.shape
        matrix, width = transforms(op.tile, taps).weights, result.type.layout.block(0)
        grid = ceil_div(outputs, width), ceil_div(inputs, _CHANNELS_PER_TASK)
        with routine.launch() as code, code.tasks(*grid) as (at, share):
            first = share * _CHANNELS_PER_TASK
            for panel in code.spans(outputs, width, first=at, count=1):
                for channel in code.spans(inputs, 1, first=first, count=_CHANNELS_PER_TASK):
                    origin = panel.start, channel.start, 0, 0
                    for span in code.spans(panel.size, self.machine.lanes):
                        load = tile_in(weights.at(origin).shifted(span.start))
                        store = tile_into(code, result.at(origin).shifted(span.start))
                        transform(code, matrix, span.size, load, store)
