"""The scalar functions that formulas are made of: their types and their NumPy references."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from layoutc.ir.types import Array, DType


@dataclass(frozen=True)
class Scalar:
    """The operands share one dtype, but for leading `conditions`, which are boolean."""

    arity: int
    reference: Callable[..., Array]
    kinds: str = "fiu"  # NumPy's kind codes of the dtypes that it takes
    result: DType | None = None  # None for the operands' own
    conditions: int = 0


def _divide(a: Array, b: Array) -> Array:
    """Integers divide as in C, toward zero; by zero they give zero."""
    quotient: Array = a / b if np.result_type(a, b).kind == "f" else (a - np.fmod(a, b)) // b
    return quotient


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), dtype=x.dtype)


def _cast(dtype: DType, x: Array) -> Array:
    return np.asarray(x).astype(dtype.numpy)


def _saturate(dtype: DType, x: Array) -> Array:
    """The nearest value of an integer type, with ties to even. NaN gives the lowest."""
    low, high = dtype.limits
    return np.asarray(np.rint(np.fmin(np.fmax(x, low), high))).astype(dtype.numpy)


def _binade(x: Array) -> Array:
    """The power of two at or below the magnitude of a normal number."""
    return np.where(np.isfinite(x), np.ldexp(0.5, np.frexp(x)[1]) * (x != 0), np.inf)


SATURATING = {f"saturate_{x}": x for x in (DType.i8, DType.u8, DType.i16, DType.u16)}

_OF_ONE_FLOAT = (
    "sqrt", "exp", "expm1", "log", "log1p", "floor", "ceil", "rint", "sin", "cos", "tan",
    "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip

SCALARS: dict[str, Scalar] = {
    "add": Scalar(2, np.add),
    "sub": Scalar(2, np.subtract),
    "mul": Scalar(2, np.multiply),
    "div": Scalar(2, _divide),
    "neg": Scalar(1, np.negative),
    "abs": Scalar(1, np.abs),
    "max": Scalar(2, np.maximum),
    "min": Scalar(2, np.minimum),
    "pow": Scalar(2, np.power, "f"),
    "fmod": Scalar(2, np.fmod),
    **{name: Scalar(1, getattr(np, name), "f") for name in _OF_ONE_FLOAT},
    "erf": Scalar(1, _erf, "f"),
    "binade": Scalar(1, _binade, "f"),
    "isnan": Scalar(1, np.isnan, result=DType.bool_),
    "equal": Scalar(2, np.equal, "fiub", DType.bool_),
    "less": Scalar(2, np.less, result=DType.bool_),
    "less_equal": Scalar(2, np.less_equal, result=DType.bool_),
    "bit_and": Scalar(2, np.bitwise_and, "iub"),
    "bit_or": Scalar(2, np.bitwise_or, "iub"),
    "bit_xor": Scalar(2, np.bitwise_xor, "iub"),
    "invert": Scalar(1, np.invert, "iub"),
    "shift_left": Scalar(2, np.left_shift, "iu"),
    "shift_right": Scalar(2, np.right_shift, "iu"),
    "select": Scalar(3, np.where, "fiub", conditions=1),
    **{str(dtype): Scalar(1, partial(_cast, dtype), "fiub", dtype) for dtype in DType},
    **{name: Scalar(1, partial(_saturate, x), "f", x) for name, x in SATURATING.items()},
}
