"""A strided convolution as one without a stride, over the phases of its data and its filters.

A 7×7 filter at stride 2 becomes a 4×4 one over four times the channels, which Winograd takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.base import AuxiliaryKernel
from layoutc.codegen.kernel.layout_options import channels_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Index, index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Node, TensorType
from layoutc.ops import Conv, Phases, Window
from layoutc.passes.selection import Candidate, Preparation


@dataclass(frozen=True)
class CpuPhases(AuxiliaryKernel[Machine]):
    """A task writes one row of pixels, with their channels innermost."""

    name = "phases"

    def cost(self, data: TensorType, result: TensorType) -> float:
        channels = data.shape[1]
        moves = channels * costs.SCATTER
        if Strides.of(data).is_contiguous(1):
            moves = 2 * costs.vector_count(self.machine, channels)
        memory = costs.traffic(self.machine, data.nbytes + result.nbytes)
        return costs.LAUNCH + costs.overlapped(result.size / channels * moves, memory)

    def lower(self, op: Phases, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        batch, _, *rows, width = result.type.shape
        window = Window(op.strides[-1], op.strides[-1], pads=op.pads[-1])
        inner, last = window.interior(data.type.shape[-1]), data.type.rank - 1
        with routine.launch() as code, code.tasks(batch, *rows) as (sample, *row):
            for x in code.spans(width, 1, interior=inner):
                checked = [*range(2, last), *[last] * (not x.is_interior)]
                self._copy_pixel(code, op, data, result, (sample, *row, x.start), checked)

    def _copy_pixel(
        self, code: Code, op: Phases, data: View, result: View, pixel: Index, checked: list[int]
    ) -> None:
        (sample, *position), channels = pixel, data.type.shape[1]
        zero = constant(0, data.type.dtype)
        for phase, offset in enumerate(np.ndindex(op.strides)):
            axes = zip(position, op.strides, offset, op.pads, strict=True)
            source = [index(at * stride + own - before) for at, stride, own, (before, _) in axes]
            for span in code.spans(channels, self.machine.lanes):
                for lane in code.vectors(span.size, self.machine.lanes):
                    value = data.load_or(zero, (sample, span.start + lane, *source), checked)
                    channel = phase * channels + span.start + lane
                    result.store(code, (sample, channel, *position), value)


@dataclass(frozen=True)
class PhasedConv:
    """The `op` without a stride that a `node` comes to, and what makes its operands."""

    node: Node
    op: Conv
    of_data: Phases
    of_weights: Phases

    @classmethod
    def of(cls, op: Conv, node: Node) -> "PhasedConv | None":
        if op.groups > 1 or max(op.dilations) > 1 or node.inputs[1].constant is None:
            return None
        # Filters grow to whole strides, with zeros. The data grows alike, to keep its positions.
        sizes, rank = node.inputs[1].shape[2:], len(op.strides)
        growth = [-size % stride for size, stride in zip(sizes, op.strides, strict=True)]
        pads = tuple((a, b + more) for (a, b), more in zip(op.pads, growth, strict=True))
        unstrided = replace(op, strides=(1,) * rank, pads=((0, 0),) * rank)
        of_weights = Phases(op.strides, tuple((0, more) for more in growth))
        return cls(node, unstrided, Phases(op.strides, pads), of_weights)

    @property
    def data(self) -> TensorType:
        return self.of_data.infer(self.node.input_types[:1])[0]

    @property
    def weights(self) -> TensorType:
        return self.of_weights.infer(self.node.input_types[1:2])[0]

    def offers(self, unstrided: Candidate, options: CpuLayoutOptions) -> Iterator[Candidate]:
        """A candidate for the `op` as some for the node, if it reads what `CpuPhases` writes."""
        kernel, (written, *others) = CpuPhases(options.machine), unstrided.inputs
        if written != channels_last(self.data.rank):
            return
        steps = (
            Preparation(0, self.of_data, kernel.algorithm, written),
            Preparation(1, self.of_weights, kernel.algorithm, others[0]),
            *unstrided.prepare,
        )
        for data in options.types(self.node.inputs[0].type):
            cost = unstrided.cost + kernel.cost(data, self.data)
            yield replace(unstrided, inputs=(data.layout, *others), cost=cost, prepare=steps)
