"""Turning a formula of sizes into a size.

Integers are followed exactly. Exporters also go through floats, as in `floor(float(h) * 0.5)`.
There the same arithmetic on fractions gives a guess, which is kept only if it agrees with the
rounded result at every value of the symbols.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from layoutc.ir import Array, Call, DType, Formula, Literal, Size, Symbol
from layoutc.ir.binding import symbols_in
from layoutc.ir.guards import expect
from layoutc.ir.scalars import SCALARS
from layoutc.ir.sizes import Atom, highest, is_fixed, is_zero, lowest, maximum, minimum
from layoutc.ops.sizes import holds

_MOST_POINTS = 1 << 22  # at which a formula is tried
_POINTS_AT_ONCE = 1 << 15
_LARGEST_DENOMINATOR = 4096

_ON_ARRAYS: dict[str, Callable[[Any, Any], Any]] = {
    "floor_div": np.floor_divide,
    "minimum": np.minimum,
    "maximum": np.maximum,
}


class _NoSize(Exception):
    """A term has no form as a size."""


class _Ratio(NamedTuple):
    """A size over a positive number."""

    numerator: int
    denominator: int = 1


def as_size(formula: Formula, arguments: Sequence[tuple[DType, int]] = ()) -> int | None:
    """The value of a formula that gives an integer, or 0 or 1 for a boolean. None if unproved.

    Each of the `arguments` is a dtype and a size.
    """
    has_floats = False

    def apply(term: Call, dtype: DType, operands: list[_Ratio]) -> _Ratio:
        nonlocal has_floats
        has_floats |= dtype.is_float
        result_dtype = SCALARS[term.function].result or dtype
        if term.function == str(result_dtype):
            return _cast(operands[0], result_dtype)
        result = _applied(term.function, dtype, operands)
        return result if result_dtype.is_float else _cast(result, result_dtype)

    dtypes, ratios = [dtype for dtype, _ in arguments], [_Ratio(size) for _, size in arguments]
    try:
        size = formula.fold(dtypes, ratios, _ratio_of, apply).numerator
    except _NoSize:
        return None
    if not has_floats:
        return size
    if arguments or not _can_be_tried(formula):
        return None
    tried = (_value_at(formula, points) == _size_at(size, points) for points in _points(formula))
    return size if all(map(np.all, tried)) else None


def exact_range(formula: Formula) -> tuple[float, float] | None:
    """The least and greatest finite value of a formula of sizes alone, if all can be tried."""
    if not _can_be_tried(formula):
        return None
    low, high = math.inf, -math.inf
    for points in _points(formula):
        values = np.ravel(_value_at(formula, points))
        # What a division by a size of 0 gives, as a float or once it is cast
        if (values := values[np.abs(values.astype(np.float64)) < 2**62]).size:
            low, high = min(low, values.min().item()), max(high, values.max().item())
    return (low, high) if low <= high else None


def _ratio_of(number: float, _: DType) -> _Ratio:
    if isinstance(number, Size):
        return _Ratio(number)
    if not math.isfinite(number):
        raise _NoSize
    return _Ratio(*Fraction(number).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio())


def _cast(ratio: _Ratio, dtype: DType) -> _Ratio:
    if dtype.is_float:
        return ratio
    if dtype is DType.bool_:
        return _Ratio(1 - is_zero(ratio.numerator))
    size = _truncated(*ratio)
    if not holds(dtype, size):
        low, high = map(int, dtype.limits)
        if dtype is not DType.i32 or lowest(size) < low or lowest(size) > high:
            raise _NoSize
        expect(size, "<=", high, "a size does not fit in int32")
    return _Ratio(size)


def _truncated(a: int, b: int) -> int:
    """The quotient, rounded toward zero."""
    if lowest(b) < 0:
        if highest(b) > 0:
            raise _NoSize
        a, b = -a, -b
    if b == 0:
        raise _NoSize
    return a if b == 1 else maximum(a, 0) // b - maximum(-a, 0) // b


def _applied(function: str, dtype: DType, operands: Sequence[_Ratio]) -> _Ratio:
    common = math.lcm(*(ratio.denominator for ratio in operands))
    scaled = [ratio.numerator * (common // ratio.denominator) for ratio in operands]
    match function, scaled:
        case "add" | "sub" | "neg" | "abs", _:
            return _Ratio(getattr(operator, function)(*scaled), common)
        case "min" | "max", _:
            return _Ratio(reduce(minimum if function == "min" else maximum, scaled), common)
        case "mul", (a, b):
            return _Ratio(a * b, common * common)
        case "div", (a, b) if not dtype.is_float:
            return _Ratio(_truncated(a, b))
        case "div", (a, b) if is_fixed(b) and b:
            return _Ratio(a if b > 0 else -a, abs(b))
        case "fmod", (a, b):
            return _Ratio(a - _truncated(a, b) * b, common)
        case "floor", (a,):
            return _Ratio(a // common)
        case "ceil", (a,):
            return _Ratio(-(-a // common))
        case "equal", (a, b):
            return _Ratio(is_zero(a - b))
        case "less" | "less_equal", (a, b):
            return _Ratio(minimum(maximum(b - a + (function == "less_equal"), 0), 1))
        case "select", (_, a, b):
            return _Ratio(b + operands[0].numerator * (a - b), common)
        case "bit_and" | "bit_or", _ if dtype is DType.bool_:
            return _Ratio(reduce(minimum if function == "bit_and" else maximum, scaled))
        case "bit_xor", (a, b) if dtype is DType.bool_:
            return _Ratio(abs(a - b))
        case "invert", (a,) if dtype is DType.bool_:
            return _Ratio(1 - a)
    raise _NoSize


def _can_be_tried(formula: Formula) -> bool:
    return math.prod(x.high - x.low + 1 for x in _symbols(formula)) <= _MOST_POINTS


def _symbols(formula: Formula) -> tuple[Symbol, ...]:
    return symbols_in(tuple(term for term in formula.terms if isinstance(term, Literal)))


def _points(formula: Formula) -> Iterator[dict[Symbol, Array]]:
    """Every choice of values for its symbols, some thousands at a time."""
    symbols = _symbols(formula)
    counts = [symbol.high - symbol.low + 1 for symbol in symbols]
    for first in range(0, total := math.prod(counts), _POINTS_AT_ONCE):
        numbers = np.arange(first, min(first + _POINTS_AT_ONCE, total))
        places = np.unravel_index(numbers, counts) if symbols else ()
        yield {symbol: symbol.low + at for symbol, at in zip(symbols, places, strict=True)}


def _value_at(formula: Formula, points: Mapping[Symbol, Array]) -> Array:
    """In the dtypes that a kernel would use."""

    def literal(number: Any, dtype: DType) -> Array:
        return np.asarray(_size_at(number, points), dtype.numpy)

    def apply(term: Call, _: DType, operands: list[Array]) -> Array:
        return SCALARS[term.function].reference(*operands)

    with np.errstate(all="ignore"):
        return formula.fold((), (), literal, apply)


def _size_at(size: int, points: Mapping[Symbol, Array]) -> Any:
    def value(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return points[atom]
        return _ON_ARRAYS[atom.function](_size_at(atom.left, points), _size_at(atom.right, points))

    with np.errstate(all="ignore"):
        return size.fold(int, value) if isinstance(size, Size) else size
