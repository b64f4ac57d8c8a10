"""Multiplying by one of Winograd's matrices in few operations."""

import itertools
import operator
from collections.abc import Sequence
from fractions import Fraction

from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import constant, dtype_of, wrapping
from layoutc.ops.winograd import Matrix


def matvec(code: Code, matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    """`matrix @ values`, sharing the work that each pair of points ±p has in common."""
    rows, values = [list(row) for row in matrix], list(values)

    # Columns that differ only in signs need just the sum and the difference of their values.
    for a, b in itertools.combinations(range(len(values)), 2):
        if all(abs(row[a]) == abs(row[b]) for row in rows):
            values[a], values[b] = map(code.let, _butterfly(values[a], values[b]))
            for row in rows:
                row[a], row[b] = (row[a] + row[b]) / 2, (row[a] - row[b]) / 2

    # Rows that differ only in signs are the sum and the difference of two shorter ones.
    results: dict[int, Expr] = {}
    for a, b in itertools.combinations(range(len(rows)), 2):
        if list(map(abs, rows[a])) == list(map(abs, rows[b])):
            pairs = list(zip(rows[a], rows[b], strict=True))
            even = code.let(_combination([(x + y) / 2 for x, y in pairs], values))
            odd = code.let(_combination([(x - y) / 2 for x, y in pairs], values))
            results[a], results[b] = _butterfly(even, odd)
    for at, row in enumerate(rows):
        if at not in results:
            results[at] = _combination(row, values)
    return [results[at] for at in range(len(rows))]


def _combination(coefficients: Sequence[Fraction], values: Sequence[Expr]) -> Expr:
    """Starting from a coefficient of 1 makes every later term a single instruction."""
    terms = [(c, value) for c, value in zip(coefficients, values, strict=True) if c]
    first, *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = _scaled(*first)
    for coefficient, value in rest:
        if coefficient == -1:
            total = wrapping(operator.sub, total, value)
        else:
            total = wrapping(operator.add, total, _scaled(coefficient, value))
    return total


def _scaled(coefficient: Fraction, value: Expr) -> Expr:
    return wrapping(operator.mul, value, constant(float(coefficient), dtype_of(value)))


def _butterfly(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    return wrapping(operator.add, a, b), wrapping(operator.sub, a, b)
