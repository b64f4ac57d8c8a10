"""What a model calls its inputs' dimensions, and what a caller may give for one."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral

import numpy as np

from layoutc.errors import UsageError
from layoutc.ir.sizes import Size

# Each dimension is a size, or a name, which may be ""; None when even the rank is unknown.
Declared = tuple[int | str, ...] | None
Dimension = int | range | Sequence[int]  # as a caller gives it; a pair is inclusive
Given = Mapping[str, Dimension | Sequence[Dimension]]  # by an input's name, or a dimension's
Extent = int | range  # a range ascends, and has two sizes or more

_PLACEHOLDERS = ("none", "unk", "unknown")
_LONGEST_EXPRESSION = 200
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def is_named(size: int | str) -> bool:
    """Some exporters call every free dimension "?" or "-1", which does not make them equal."""
    return (
        isinstance(size, str) and any(map(str.isalpha, size)) and size.lower() not in _PLACEHOLDERS
    )


def is_list(given: object) -> bool:
    is_vector = isinstance(given, np.ndarray) and given.ndim > 0
    return is_vector or (isinstance(given, Sequence) and not isinstance(given, str | bytes | range))


def extent_of(given: object, what: str) -> Extent:
    if isinstance(given, Size):
        return given
    values = given
    if isinstance(given, Integral):
        values = range(int(given), int(given) + 1)
    elif is_list(given):
        ends = list(given)  # type: ignore[call-overload]
        if len(ends) == 2 and all(isinstance(end, Integral) for end in ends):
            values = range(int(ends[0]), int(ends[1]) + 1)
    if not isinstance(values, range) or values.start < 0 or values.step < 0:
        raise UsageError(
            f"{what} takes sizes of 0 or more, pairs such as (32, 960) or rising ranges, "
            f"not {given!r}"
        )
    if not values:
        raise UsageError(f"{what} has a range from {values.start} down to {values.stop - 1}")
    return values if values[1:] else values[0]


def names_in(expression: str) -> list[str]:
    """Of a name such as "past + 1" that is arithmetic on other names. Any other has none."""
    tree = _parsed(expression)
    return [x.id for x in ast.walk(tree) if isinstance(x, ast.Name)] if tree else []


def evaluated(expression: str, sizes: Mapping[str, int]) -> int | None:
    def value(node: ast.expr | None) -> int:
        match node:
            case ast.Name(id=name):
                return sizes[name]
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](value(left), value(right))
        raise KeyError(node)

    try:
        return value(_parsed(expression))
    except (KeyError, ZeroDivisionError):
        return None


def spell(sizes: Sequence[Extent | str] | None, between: str = " x ") -> str:
    return "rank unknown" if sizes is None else between.join(map(_spelled, sizes))


def _spelled(size: Extent | str) -> str:
    if isinstance(size, range):
        return f"{size[0]}..{size[-1]}" + (f":{size.step}" if size.step > 1 else "")
    return str(size) or "?"


def _parsed(expression: str) -> ast.BinOp | None:
    try:
        tree = ast.parse(expression.strip()[:_LONGEST_EXPRESSION], mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return tree if isinstance(tree, ast.BinOp) and len(expression) <= _LONGEST_EXPRESSION else None
