"""Scalar expressions: the bodies of elementwise ops and of epilogues."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from layoutc.ir.scalars import SCALARS
from layoutc.ir.sizes import Size
from layoutc.ir.types import Array, DType, require

T = TypeVar("T")


class Formula:
    """A tree over the arguments x0, x1, ... Equal formulas read the same, with equal sizes."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Formula):
            return False
        return repr(self) == repr(other) and self._leaf_sizes == other._leaf_sizes

    def __hash__(self) -> int:
        return hash(repr(self))

    def __add__(self, other: Formula | float) -> Formula:
        return call("add", self, other)

    def __radd__(self, other: float) -> Formula:
        return call("add", other, self)

    def __sub__(self, other: Formula | float) -> Formula:
        return call("sub", self, other)

    def __rsub__(self, other: float) -> Formula:
        return call("sub", other, self)

    def __mul__(self, other: Formula | float) -> Formula:
        return call("mul", self, other)

    def __rmul__(self, other: float) -> Formula:
        return call("mul", other, self)

    def __truediv__(self, other: Formula | float) -> Formula:
        return call("div", self, other)

    def __rtruediv__(self, other: float) -> Formula:
        return call("div", other, self)

    def __neg__(self) -> Formula:
        return call("neg", self)

    @cached_property
    def terms(self) -> tuple[Formula, ...]:
        """Every distinct subformula, operands first and this one last."""
        operands = self.operands if isinstance(self, Call) else ()
        return (*dict.fromkeys(term for operand in operands for term in operand.terms), self)

    @cached_property
    def size(self) -> int:
        """The nodes of the tree, repeats included."""
        return 1 + sum(operand.size for operand in self.operands) if isinstance(self, Call) else 1

    @cached_property
    def _leaf_sizes(self) -> tuple[Size | None, ...]:
        """A size's text leaves out its range, and may look like an argument."""
        if isinstance(self, Call):
            return tuple(size for operand in self.operands for size in operand._leaf_sizes)
        value = self.value if isinstance(self, Literal) else None
        return (value if isinstance(value, Size) else None,)

    @property
    def arguments(self) -> list[int]:
        return sorted(term.index for term in self.terms if isinstance(term, Arg))

    def substitute(self, arguments: Sequence[Formula]) -> Formula:
        match self:
            case Arg(index):
                return arguments[index]
            case Call(function, operands):
                return Call(function, tuple(operand.substitute(arguments) for operand in operands))
        return self

    def dtype(self, dtypes: Sequence[DType]) -> DType:
        """The type of the result, for arguments of these types."""
        return self.fold(dtypes, dtypes, lambda _, dtype: dtype, _result_dtype)

    def evaluate(self, dtypes: Sequence[DType], arrays: Sequence[Array]) -> Array:
        """The reference value, with floats held in float64."""

        def apply(term: Call, _: DType, operands: list[Array]) -> Array:
            return widened(SCALARS[term.function].reference(*operands))

        def literal(value: float, dtype: DType) -> Array:
            return widened(np.array(value, dtype.numpy))

        with np.errstate(all="ignore"):
            return self.fold(dtypes, [widened(array) for array in arrays], literal, apply)

    def fold(
        self,
        dtypes: Sequence[DType],
        arguments: Sequence[T],
        literal: Callable[[float, DType], T],
        apply: Callable[[Call, DType, list[T]], T],
    ) -> T:
        """Check types and compute bottom up, each distinct term once.

        `apply` gets a call, the dtype that its operands share, and their values.
        """
        if isinstance(self, Literal):
            return literal(self.value, self.default_dtype)
        types: dict[Formula, DType] = {}
        values: dict[Formula, T] = {}
        for term in self.terms:
            if isinstance(term, Arg):
                require(term.index < len(dtypes), f"{self} reads {term}, which is not given")
                types[term], values[term] = dtypes[term.index], arguments[term.index]
            elif isinstance(term, Call):
                wanted = _operand_dtypes(term, types)
                operands = [
                    literal(operand.value, dtype)
                    if isinstance(operand, Literal)
                    else values[operand]
                    for operand, dtype in zip(term.operands, wanted, strict=True)
                ]
                types[term] = _result_dtype(term, wanted[-1], wanted)
                values[term] = apply(term, wanted[-1], operands)
        return values[self]


@dataclass(frozen=True, eq=False)
class Arg(Formula):
    """The element of one of the op's inputs."""

    index: int

    def __repr__(self) -> str:
        return f"x{self.index}"


@dataclass(frozen=True, eq=False)
class Literal(Formula):
    """A number or a `Size`, which takes the dtype of the operands beside it."""

    value: float

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def default_dtype(self) -> DType:
        return {bool: DType.bool_, int: DType.i64, Size: DType.i64}.get(type(self.value), DType.f32)


@dataclass(frozen=True, eq=False)
class Call(Formula):
    """A scalar function of other formulas."""

    function: str
    operands: tuple[Formula, ...]

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return f"{self.function}({', '.join(map(repr, self.operands))})"


def call(function: str, *operands: Formula | float) -> Formula:
    require(function in SCALARS, f"there is no scalar function {function!r}")
    arity = SCALARS[function].arity
    require(len(operands) == arity, f"{function} takes {arity} operands, not {len(operands)}")
    return Call(function, tuple(x if isinstance(x, Formula) else Literal(x) for x in operands))


def sigmoid(x: Formula) -> Formula:
    """In the one form that its derivative is known by."""
    return 1.0 / (1.0 + call("exp", -x))


def widened(array: Array) -> Array:
    """The array as references compute on it: floats in float64, the rest as they are."""
    array = np.asarray(array)
    is_float = array.dtype.kind in "fV"  # bfloat16 is the only dtype here of kind V
    return array.astype(np.float64, copy=False) if is_float else array


def _result_dtype(term: Call, shared: DType, _: object) -> DType:
    return SCALARS[term.function].result or shared


def _literal_dtype(literal: Literal, result: DType | None) -> DType:
    """For one with no typed operand beside it. `f64(0.1)` must not pass through float32."""
    if result is DType.f64 or (result is DType.u64 and literal.value >= 2**63):
        return result
    return literal.default_dtype


def _operand_dtypes(term: Call, types: dict[Formula, DType]) -> list[DType]:
    scalar = SCALARS[term.function]
    values = term.operands[scalar.conditions :]
    typed = [types[value] for value in values if value in types]
    own = [_literal_dtype(x, scalar.result) for x in values if isinstance(x, Literal)]
    shared, *_ = typed or sorted(own, key=lambda dtype: not dtype.is_float)  # `2 * 0.5` is a float
    wanted = [DType.bool_] * scalar.conditions + [shared] * len(values)
    found = [
        types.get(operand, dtype) for operand, dtype in zip(term.operands, wanted, strict=True)
    ]
    require(
        found == wanted and shared.kind in scalar.kinds,
        f"{term.function} cannot take operands of type {', '.join(map(str, found))}",
    )
    return wanted
