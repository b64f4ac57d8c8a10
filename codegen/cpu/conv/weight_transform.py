"""Winograd's transform of weights that are computed at run time."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.conv.winograd_transform import (
    tile_in,
    tile_into,
    transform,
    transform_cycles,
)
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir import Node, TensorType
from layoutc.ops import WinogradWeights
from layoutc.ops.winograd import transforms
from layoutc.passes.selection import Candidate

_CHANNELS_PER_TASK = 32


@dataclass(frozen=True)
class WeightTransform(CpuKernel):
    """Vectors lie across the filters."""

    name = "weight_transform"
    ops = ()

    @classmethod
    def candidates(cls, op: WinogradWeights, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        """None: it runs only to prepare a convolution's weights."""
        yield from ()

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
                        source, target = (
                            x.at(origin).shifted(span.start) for x in (weights, result)
                        )
                        transform(code, matrix, span.size, tile_in(source), tile_into(code, target))
