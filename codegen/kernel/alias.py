"""Reshapes and dimshuffles as views, which cost nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layoutc.codegen.kernel.base import Kernel
from layoutc.codegen.kernel.hardware import Hardware
from layoutc.codegen.kernel.layout_options import LayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.strides import reshaped
from layoutc.ir import Node, TensorType, Value
from layoutc.ops import Dimshuffle, Reshape
from layoutc.ops.axes import invert, permute
from layoutc.passes.selection import Candidate

_LONGEST_CHAIN = 4


@dataclass(frozen=True)
class Alias(Kernel[Hardware]):
    """The result is the input's memory, seen in another shape or order.

    If the neighbours need other layouts, selection puts one conversion before or after it.
    """

    name = "alias"
    ops = (Dimshuffle, Reshape)
    is_symbolic = True  # at one size, layouts may coincide that differ at others

    @classmethod
    def candidates(
        cls, op: Dimshuffle | Reshape, node: Node, options: LayoutOptions[Any]
    ) -> Iterator[Candidate]:
        (data,), result = node.input_types, node.output.type
        back = Dimshuffle(invert(op.perm)) if isinstance(op, Dimshuffle) else Reshape(data.shape)
        sources = [data, *options.types(data), *options.views]
        forward = [(source, _seen_through(op, source)) for source in sources]
        backward = [(_seen_through(back, view), view) for view in (result, *options.types(result))]
        for source, view in dict.fromkeys([*forward, *backward]):
            if source and view:
                yield cls(options.machine).offer([source.layout], [view.layout], cost=0)

    def lower(self, op: Dimshuffle | Reshape, routine: Routine) -> None:
        """There is nothing to launch."""


def views_of(
    value: Value, options: LayoutOptions[Any], depth: int = _LONGEST_CHAIN
) -> list[TensorType]:
    """How a value lies if the reshapes and dimshuffles that make it all move nothing."""
    op = value.node.op
    if not depth or not isinstance(op, Dimshuffle | Reshape):
        return []
    (data,) = value.node.inputs
    sources = [*options.types(data.type), *views_of(data, options, depth - 1)]
    return [view for view in dict.fromkeys(_seen_through(op, x) for x in sources) if view]


def _seen_through(op: Dimshuffle | Reshape, type: TensorType) -> TensorType | None:
    if isinstance(op, Reshape):
        return reshaped(type, op.shape)
    return TensorType(type.dtype, permute(type.shape, op.perm), type.layout.transposed(op.perm))
