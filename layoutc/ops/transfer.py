"""Moving a tensor between devices."""

from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.ir import Array, Op, TensorType


@dataclass(frozen=True)
class Transfer(Op):
    """Its input, on the `target` device. It has no kernel, since a graph is cut apart there."""

    source: str
    target: str

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        return tuple(inputs)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return tuple(inputs)
