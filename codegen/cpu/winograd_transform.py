"""Winograd's input and output transforms, as vector arithmetic across channels."""

import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction

from tvm import tirx

from layoutc.codegen.code import VECTORIZED, Code, Expr
from layoutc.ops.winograd import Matrix

Load = Callable[[Expr, Expr, Expr], Expr]  # of row, column and lane
Store = Callable[[Expr, int, Expr, Expr], None]  # of row, column, lane and value


def transform(
    code: Code, matrix: Matrix, lanes: int, load: Load, store: Store, rows: Expr | None = None
) -> None:
    """Store the first `rows` rows of `matrix @ tile @ matrix.T`: down columns, then along rows."""
    size, side = len(matrix), len(matrix[0])
    half = code.local((size, side, lanes), "float32")
    with code.loop(side) as column, code.loop(lanes, kind=VECTORIZED) as lane:
        values = [code.let(load(row, column, lane)) for row in range(side)]
        for row, value in enumerate(_product(code, matrix, values)):
            code.store(half, (row, column, lane), value)
    with (
        code.loop(size if rows is None else rows) as row,
        code.loop(lanes, kind=VECTORIZED) as lane,
    ):
        values = [code.let(half[row, column, lane]) for column in range(side)]
        for column, value in enumerate(_product(code, matrix, values)):
            store(row, column, lane, value)


def transform_cycles(matrix: Matrix) -> float:
    """For one vector of channels: bound by loads and stores more than by arithmetic."""
    size, side = len(matrix), len(matrix[0])
    terms = sum(coefficient != 0 for row in matrix for coefficient in row)
    return (size + side) * (0.2 * terms + 0.6 * (size + side))


def _product(code: Code, matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    """`matrix @ values`, sharing the work that each pair of points ±p has in common."""
    rows, values = [list(row) for row in matrix], list(values)

    # Columns that differ only in signs need just the sum and the difference of their values.
    for a, b in itertools.combinations(range(len(values)), 2):
        if all(abs(row[a]) == abs(row[b]) for row in rows):
            values[a], values[b] = code.let(values[a] + values[b]), code.let(values[a] - values[b])
            for row in rows:
                row[a], row[b] = (row[a] + row[b]) / 2, (row[a] - row[b]) / 2

    # Rows that differ only in signs are the sum and the difference of two shorter ones.
    results: dict[int, Expr] = {}
    for a, b in itertools.combinations(range(len(rows)), 2):
        if list(map(abs, rows[a])) == list(map(abs, rows[b])):
            pairs = list(zip(rows[a], rows[b], strict=True))
            even = code.let(_combination([(x + y) / 2 for x, y in pairs], values))
            odd = code.let(_combination([(x - y) / 2 for x, y in pairs], values))
            results[a], results[b] = even + odd, even - odd
    return [
        results[at] if at in results else _combination(row, values) for at, row in enumerate(rows)
    ]


def _combination(coefficients: Sequence[Fraction], values: Sequence[Expr]) -> Expr:
    """Starting from a coefficient of 1 makes every later term a single instruction."""
    terms = [(c, value) for c, value in zip(coefficients, values, strict=True) if c]
    first, *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = _scaled(*first)
    for coefficient, value in rest:
        total = total - value if coefficient == -1 else total + _scaled(coefficient, value)
    return total


def _scaled(coefficient: Fraction, value: Expr) -> Expr:
    return value * tirx.const(float(coefficient), "float32")
