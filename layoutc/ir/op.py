"""What every op provides, and the two ops that start a graph."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from layoutc.ir.types import Array, Axes, DType, InvalidIR, Shape, TensorType

Carried = Sequence[Mapping[int, int]]


@dataclass(frozen=True)
class Op(ABC):
    """A pure function of tensors, defined on logical shapes. Its fields are its attributes."""

    mnemonic: ClassVar[str]
    by_mnemonic: ClassVar[dict[str, type[Op]]] = {}

    def __init_subclass__(cls) -> None:
        cls.mnemonic = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        Op.by_mnemonic[cls.mnemonic] = cls

    @abstractmethod
    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        """The results' types, in plain layout. Raises InvalidIR if the inputs do not fit."""

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        """The NumPy reference. Floats may come and go wider than their types; sums use float64."""

    def transposed(self, perm: Axes) -> Op | None:
        """The op that maps transposed inputs to transposed results, if there is one."""
        return None

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        """For each input, the axes along which positions never meet, and theirs in the results."""
        return [{} for _ in inputs]


@dataclass(frozen=True)
class Input(Op):
    """A tensor that the caller gives."""

    name: str
    dtype: DType
    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        return (TensorType.plain(self.dtype, self.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        raise InvalidIR(f"no value was given for input {self.name!r}")


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """The array keeps its logical shape; it is packed to its layout as the library is written."""

    array: Array

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        return (TensorType.plain(DType.of(self.array.dtype), self.array.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (self.array,)
