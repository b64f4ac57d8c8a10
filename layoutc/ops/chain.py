"""Two ops as one, whose middle tensor need never exist as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from layoutc.ir import Array, Op, TensorType, require
from layoutc.ops.contraction import FIP_INPUTS, Contraction

T = TypeVar("T")


@dataclass(frozen=True)
class Chain(Op):
    """The `first` takes `arity` inputs. The `second` takes its result, and then the other inputs.

    What `fip` adds to the inputs of either comes last of all.
    """

    first: Op
    second: Op
    arity: int

    def split(self, inputs: Sequence[T]) -> tuple[list[T], list[T]]:
        """The first's inputs, and those of the second after its data."""
        first, second = list(inputs[: self.arity]), list(inputs[self.arity :])
        if isinstance(self.first, Contraction) and self.first.fip:
            return first + second[-FIP_INPUTS:], second[:-FIP_INPUTS]
        return first, second

    def middle(self, inputs: Sequence[TensorType]) -> TensorType:
        results = self.first.infer(self.split(inputs)[0])
        require(len(results) == 1, f"a chain cannot start with {self.first.mnemonic}")
        return results[0]

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        return self.second.infer([self.middle(inputs), *self.split(inputs)[1]])

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        (first, second), (first_types, second_types) = self.split(inputs), self.split(types)
        middle = self.first.evaluate(first, first_types)
        return self.second.evaluate([*middle, *second], [self.middle(types), *second_types])
