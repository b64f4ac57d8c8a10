"""RoiAlign: a thread for each vector of channels of each bin."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.detection.roi_align import RoiBin
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, store, vector_along, vector_width
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.strides import minor_axis
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import RoiAlign
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaRoiAlign(CudaKernel):
    """Neighbouring threads take neighbouring channels, so they share their samples."""

    name = "roi_align"
    ops = (RoiAlign,)

    @classmethod
    def candidates(
        cls, op: RoiAlign, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        given, boxes, images = node.input_types
        for data in options.types(given):
            for result in options.types(node.output.type):
                nbytes = result.nbytes * (op.usual_taps * _waste(data) + _waste(result))
                layouts = [data.layout, boxes.layout, images.layout]
                cost = costs.streaming(options.machine, nbytes)
                yield cls(options.machine).offer(layouts, [result.layout], cost)

    def lower(self, op: RoiAlign, routine: Routine) -> None:
        data, (result,) = routine.inputs[0], routine.outputs
        boxes, channels, *bins = result.type.shape
        width = vector_width(result.type.dtype, channels)
        with launch(routine) as code, code.items([boxes, *bins, channels // width]) as item:
            box, row, column, number = item
            first = [box, number * width, row, column]
            bin = RoiBin(code, op, routine.inputs, first)
            totals = View.local(code, result.type.with_shape((width,)))
            for lane in range(width):
                totals.store(code, [lane], bin.initial)
            for sample in bin.samples():
                starts = ([bin.image, number * width, y, x] for y, x, _ in sample.taps)
                taps = [load(code, data, vector_along(start, 1, width)) for start in starts]
                for lane, pixels in enumerate(zip(*taps, strict=True)):
                    totals.store(code, [lane], bin.joined(totals[(lane,)], sample, pixels))
            values = [bin.finished(totals[(lane,)]) for lane in range(width)]
            store(code, result, vector_along(first, 1, width), values)


def _waste(images: TensorType) -> int:
    return 1 if minor_axis(images) == 1 else costs.SCATTER
