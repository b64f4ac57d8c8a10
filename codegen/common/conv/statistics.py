"""The mean and variance of each channel, gathered as a convolution stores its result.

Each task adds into a slot of its own and a last launch adds the slots in order, so the result
does not depend on the threads. Sums are float64: the variance is a difference of two numbers
that are 10,000 times as large when the mean is 100 deviations.
"""

from collections.abc import Iterator
from dataclasses import replace

from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import constant, converted, maximum
from layoutc.ir import DType, Graph, Node, TensorType
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Conv
from layoutc.passes.selection import Choices, Match

SUMS, SQUARES = 0, 1


def match_statistics(node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
    """A convolution, and the moments of its channels."""
    op = node.op
    if not choices.statistics or not isinstance(op, Conv) or op.statistics:
        return
    if not is_fixed(*node.output.shape):
        return
    for reader in graph.readers[node.output]:
        if reader.op == op.moments:
            outputs = node.output, *reader.outputs
            yield Match((node, reader), replace(op, statistics=True), node.inputs, outputs)


class Statistics:
    """The `partial` sums by slot, moment and channel, and the moments that they end as."""

    def __init__(self, routine: Routine, slots: int) -> None:
        result, *self._moments = routine.outputs
        self.slots, self.channels = slots, result.type.shape[1]
        self.partial = routine.scratch(TensorType.plain(DType.f64, (slots, 2, self.channels)))
        self._count = result.type.size // self.channels

    def store_moments(self, code: Code, channel: Expr, total: Expr, squares: Expr) -> None:
        values = mean_and_variance(total, squares, self._count)
        for view, value in zip(self._moments, values, strict=True):
            index = [channel] * view.type.rank  # its other axes have size 1
            view.store(code, index, *converted([value], view.type.dtype))


def mean_and_variance(total: Expr, squares: Expr, count: int) -> tuple[Expr, Expr]:
    samples = constant(count, DType.f64)
    mean = total / samples
    return mean, maximum(squares / samples - mean * mean, constant(0, DType.f64))
