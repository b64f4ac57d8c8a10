"""Run-time sizes in TIR.

A size's atoms are scalar arguments of its launch, and only its sums and products are left to the
kernel, so that TVM and LLVM still see what divides it. A `Size` mixes with TVM's expressions as an
`int` does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tvm import ir, tirx

from layoutc.ir.sizes import Atom, Size, as_operand, highest, is_fixed, of_atom

_index_type = ContextVar("index_type", default="int64")
_variables: dict[Atom, Any] = {}
_atoms: dict[Any, Atom] = {}


@contextmanager
def indexing_in(dtype: str) -> Iterator[None]:
    """Within the block, sizes become integers of this type."""
    token = _index_type.set(dtype)
    try:
        yield
    finally:
        _index_type.reset(token)


def lowered(size: int, dtype: str | None = None) -> Any:
    wanted = dtype or _index_type.get()
    if not isinstance(size, Size):
        return tirx.const(size, wanted)
    return size.fold(lambda x: tirx.const(x, wanted), lambda x: _variable(x).astype(wanted))


def size_of(variable: Any) -> int | None:
    """What a launch must pass for a variable, if it is one that `lowered` made."""
    return of_atom(_atoms[variable]) if variable in _atoms else None


def divided(position: Any, extent: int, total: int) -> tuple[Any, Any]:
    """`divmod`, of a position from 0 to `total`. A run-time divisor costs a product and a shift."""
    if isinstance(position, int | Size) or is_fixed(extent):
        return position // extent, position % extent
    wide, shift = position.astype("int64"), (highest(total) * highest(extent)).bit_length()
    if shift + highest(total).bit_length() <= 62:
        quotient = wide * lowered(2**shift // extent + 1, "int64") >> shift
    elif max(highest(total), highest(extent)) < 2**31:  # by halves, since the whole would overflow
        reciprocal = 2**62 // extent + 1
        high, low = (lowered(x, "int64") for x in (reciprocal // 2**31, reciprocal % 2**31))
        quotient = wide * high + (wide * low >> 31) >> 31
    else:
        return tirx.truncdiv(position, extent), tirx.truncmod(position, extent)
    quotient = quotient.astype(position.ty.dtype)
    return quotient, position - quotient * extent


def _variable(atom: Atom) -> Any:
    """All have one name, so that launches which differ only in their sizes share their code."""
    if atom not in _variables:
        variable = _variables.setdefault(atom, tirx.Var("size", "int64"))
        _atoms[variable] = atom
    return _variables[atom]


as_operand.register(ir.Expr, lambda _, size: lowered(size))
setattr(Size, "__tvm_ffi_object__", lowered)  # noqa: B010  (how TVM converts a foreign argument)
