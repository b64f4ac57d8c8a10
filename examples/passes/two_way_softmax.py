"""A new op with kernels of its own: a softmax over two channels needs one exponential, not two.

layoutc compile model.onnx --pass two_way_softmax.py:pipeline
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layoutc.extend import (
    STANDARD,
    Arg,
    Array,
    Candidate,
    Code,
    CpuKernel,
    CpuLayoutOptions,
    CudaKernel,
    CudaLayoutOptions,
    Node,
    Op,
    Replacement,
    Rewriter,
    Routine,
    Softmax,
    TensorType,
    call,
    launch_blocks,
    lower_formula,
    require,
    rule,
)


@dataclass(frozen=True)
class TwoWaySoftmax(Op):
    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        require(data.rank == 4 and data.shape[1] == 2, f"{data} is not images of two channels")
        return (data.with_shape(data.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (1 / (1 + np.exp(inputs[0][:, ::-1] - inputs[0])),)


def write_pixel(code: Code, routine: Routine, sample: Any, y: Any, x: Any) -> None:
    """Loads and stores are TVM expressions, by logical index, whatever the layout."""
    (data,), (result,) = routine.inputs, routine.outputs
    scores = [data[sample, channel, y, x] for channel in (0, 1)]
    first = lower_formula(code, 1 / (1 + call("exp", Arg(1) - Arg(0))), scores)
    result.store(code, (sample, 0, y, x), first)
    result.store(code, (sample, 1, y, x), 1 - first)


@dataclass(frozen=True)
class OnCpu(CpuKernel):
    name = "two_way"
    ops = (TwoWaySoftmax,)

    @classmethod
    def candidates(
        cls, op: TwoWaySoftmax, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        for type in options.types(node.output.type):
            cycles = type.size * (1 if type.layout.is_plain else 3)  # vectors lie along rows
            yield cls(options.machine).offer([type.layout], [type.layout], cycles)

    def lower(self, op: TwoWaySoftmax, routine: Routine) -> None:
        batch, _, height, width = routine.outputs[0].type.shape
        with routine.launch() as code, code.tasks(batch, height) as (sample, y):
            for span in code.spans(width, self.machine.lanes):
                for lane in code.vectors(span.size, self.machine.lanes):
                    write_pixel(code, routine, sample, y, span.start + lane)


@dataclass(frozen=True)
class OnCuda(CudaKernel):
    name = "two_way"
    ops = (TwoWaySoftmax,)

    @classmethod
    def candidates(
        cls, op: TwoWaySoftmax, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        for type in options.types(node.output.type):
            yield cls(options.machine).offer(
                [type.layout], [type.layout], 3000 + type.nbytes / 1000
            )

    def lower(self, op: TwoWaySoftmax, routine: Routine) -> None:
        batch, _, height, width = routine.outputs[0].type.shape
        with launch_blocks(routine) as code, code.items([batch, height, width]) as pixel:
            write_pixel(code, routine, *pixel)


@rule
def use_two_way_softmax(node: Node, rewriter: Rewriter) -> Replacement:
    match node.op, node.types[0].shape:
        case Softmax(axes=(1,)), (_, 2, _, _):
            return rewriter.add(TwoWaySoftmax(), *node.inputs)
    return None


pipeline = STANDARD.then(use_two_way_softmax).with_kernels(OnCpu, OnCuda)
