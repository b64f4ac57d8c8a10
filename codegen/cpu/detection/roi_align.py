"""RoiAlign: each sample's place and weights are found once, for many vectors of channels."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.detection.roi_align import RoiBin
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.strides import minor_axis
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import RoiAlign
from layoutc.passes.selection import Candidate

_VECTORS = 8  # of totals, in registers


@dataclass(frozen=True)
class CpuRoiAlign(CpuKernel):
    """It reads one layout and writes any other."""

    name = "roi_align"
    ops = (RoiAlign,)

    @classmethod
    def candidates(cls, op: RoiAlign, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        kernel, (given, boxes, images) = cls(options.machine), node.input_types
        for data in options.types(given):
            for result in options.types(node.output.type):
                per_vector = op.usual_taps * kernel._access(data) + kernel._access(result)
                cost = kernel._tiling(op, result).cost(per_vector, data.nbytes + result.nbytes)
                yield kernel.offer(
                    [data.layout, boxes.layout, images.layout], [result.layout], cost
                )

    def lower(self, op: RoiAlign, routine: Routine) -> None:
        data, (result,) = routine.inputs[0], routine.outputs
        with routine.launch() as code:
            for tile in self._tiling(op, result.type).tiles(code):
                bin = RoiBin(code, op, routine.inputs, tile.index(0, 0))
                totals = View.local(code, result.type.with_shape(tile.shape))
                for element in tile.elements(code):
                    totals.store(code, element, bin.initial)
                for sample in bin.samples():
                    for element in tile.elements(code):
                        channel = tile.index(*element)[1]
                        pixels = [data[bin.image, channel, y, x] for y, x, _ in sample.taps]
                        totals.store(code, element, bin.joined(totals[element], sample, pixels))
                for element in tile.elements(code):
                    result.store(code, tile.index(*element), bin.finished(totals[element]))

    def _tiling(self, op: RoiAlign, result: TensorType) -> Tiling:
        columns = _VECTORS * self.machine.lanes
        return Tiling(self.machine, result, 1, None, rows=1, columns=columns, effort=op.usual_taps)

    def _access(self, images: TensorType) -> float:
        return 1.5 if minor_axis(images) == 1 else 2 * self.machine.lanes * costs.SCATTER
