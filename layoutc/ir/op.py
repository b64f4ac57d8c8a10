"""What every op provides, and the ops that no kernel computes."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from layoutc.ir.guards import Condition, Relation
from layoutc.ir.sizes import Symbol
from layoutc.ir.types import Array, Axes, DType, InvalidIR, Shape, TensorType, require

Carried = Sequence[Mapping[int, int]]


@dataclass(frozen=True)
class Op(ABC):
    """A pure function of tensors, defined on logical shapes. Its fields are its attributes."""

    mnemonic: ClassVar[str]
    by_mnemonic: ClassVar[dict[str, type[Op]]] = {}
    is_kept: ClassVar[bool] = False  # even if nothing reads its results

    def __init_subclass__(cls) -> None:
        cls.mnemonic = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        Op.by_mnemonic[cls.mnemonic] = cls

    @abstractmethod
    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        """The results' types, in plain layout. Raises InvalidIR if the inputs do not fit."""

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        """The NumPy reference. Floats may come and go wider than their types; sums use float64."""

    @property
    def defines(self) -> tuple[Symbol, ...]:
        """The symbols that get their values as it runs."""
        return ()

    def run(
        self, inputs: Sequence[Array], types: Sequence[TensorType], sizes: dict[Symbol, int]
    ) -> tuple[Array, ...]:
        """`evaluate`, which also enters in `sizes` the symbols that it defines."""
        return self.evaluate(inputs, types)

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

    is_kept = True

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


@dataclass(frozen=True)
class Guard(Op):
    """A condition on sizes. A run that breaks it fails with the `problem`. Its result is True."""

    left: int
    relation: Relation
    right: int
    problem: str

    is_kept = True

    @property
    def condition(self) -> Condition:
        return Condition(self.left, self.relation, self.right)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(self.relation in ("==", "!=", "<="), f"there is no relation {self.relation!r}")
        return (TensorType.plain(DType.bool_, ()),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        require(self.condition.verdict, f"{self.problem}: {self.condition} does not hold")
        return (np.array(True),)
