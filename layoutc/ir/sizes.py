"""Sizes that are known only at run time.

A `Size` is a polynomial with integer coefficients, whose variables are symbols, floor divisions,
minima and maxima. It is kept in a canonical form, and whatever comes out constant is a plain `int`.

`==` compares forms, so `size != 1` says that a size is not always 1. `<` and `bool` answer only if
the symbols' ranges decide, and otherwise raise `Undecided`, as does any use as a plain number.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce, singledispatch
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from layoutc.errors import ModelError

T = TypeVar("T")

_PROOF_DEPTH = 4  # the divisions, minima and maxima that one bound looks into


class Undecided(ModelError):
    """Something that must be known at compile time depends on a run-time size."""


@dataclass(frozen=True)
class Symbol:
    """A named size from `low` to `high`. Selection prices it around the `usual` one."""

    name: str
    low: int
    high: int
    usual: int

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return self.low if self.low == self.high else of_atom(self)


RUN = Symbol("run_count", 0, 2**31 - 1, 0)  # how many runs the context has made, for random ops


@dataclass(frozen=True)
class Applied:
    """One of the `FUNCTIONS` of two sizes, where it does not simplify."""

    function: str
    left: int
    right: int
    low: int = field(compare=False)
    high: int = field(compare=False)

    def __str__(self) -> str:
        if self.function == "floor_div":
            return f"{_operand(self.left)}//{_operand(self.right)}"
        return f"{self.function}({self.left},{self.right})"


Atom = Symbol | Applied
Monomial = tuple[Atom, ...]  # a product, in the order of the atoms' text
Terms = Mapping[Monomial, int]

# To a type checker it is an int, so that one annotation serves fixed and run-time shapes.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


class Size(_Integer):
    """An integer that depends on symbols. Make one from `Symbol.size`, with arithmetic."""

    terms: Terms  # highest degree first

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __add__(self, other: int) -> int:
        return _checked(_sum, self, other)

    def __radd__(self, other: int) -> int:
        return _checked(_sum, other, self)

    def __sub__(self, other: int) -> int:
        return _checked(_difference, self, other)

    def __rsub__(self, other: int) -> int:
        return _checked(_difference, other, self)

    def __mul__(self, other: int) -> int:
        return _checked(_product, self, other)

    def __rmul__(self, other: int) -> int:
        return _checked(_product, other, self)

    def __floordiv__(self, other: int) -> int:
        return _checked(_floor_div, self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _checked(_floor_div, other, self)

    def __mod__(self, other: int) -> int:
        return _checked(_remainder, self, other)

    def __rmod__(self, other: int) -> int:
        return _checked(_remainder, other, self)

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __le__(self, other: int) -> bool:
        return _checked(_decided_at_most, self, other)

    def __ge__(self, other: int) -> bool:
        return _checked(_decided_at_most, other, self)

    def __lt__(self, other: int) -> bool:
        return _checked(_decided_less, self, other)

    def __gt__(self, other: int) -> bool:
        return _checked(_decided_less, other, self)

    def __bool__(self) -> bool:
        if may_equal(self, 0):
            raise Undecided(f"whether {self} is 0 depends on the sizes of a run")
        return True

    def __index__(self) -> NoReturn:
        raise Undecided(f"the size {self} must be known at compile time here")

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        inner = ((x,) if isinstance(x, Symbol) else symbols_of(x.left, x.right) for x in self.atoms)
        return tuple(dict.fromkeys(symbol for own in inner for symbol in own))

    def fold(self, number: Callable[[int], T], atom: Callable[[Atom], T]) -> T:
        """The polynomial in another arithmetic, given its coefficients and atoms there."""

        def term(monomial: Monomial, coefficient: int) -> T:
            factors = [number(coefficient)] if coefficient != 1 or not monomial else []
            return reduce(operator.mul, [*map(atom, monomial), *factors])

        return reduce(operator.add, (term(*pair) for pair in self.terms.items()))

    @cached_property
    def _text(self) -> str:
        text = ""
        for monomial, coefficient in self.terms.items():
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            is_alone = len(monomial) == 1 and (coefficient == 1 or (text and coefficient == -1))
            factors += [str(x) if is_alone else _operand(of_atom(x), x) for x in monomial]
            text += ("-" if coefficient < 0 else "+") + "*".join(factors)
        return text.removeprefix("+")


def minimum(a: int, b: int) -> int:
    if is_at_most(a, b) or is_at_most(b, a):
        return a if is_at_most(a, b) else b
    if is_fixed(b) and (inner := _capped(a)) is not None:
        return minimum(inner, b)
    return _applied("minimum", a, b, min(lowest(a), lowest(b)), min(highest(a), highest(b)))


def maximum(a: int, b: int) -> int:
    if is_at_most(a, b) or is_at_most(b, a):
        return b if is_at_most(a, b) else a
    return _applied("maximum", a, b, max(lowest(a), lowest(b)), max(highest(a), highest(b)))


def is_zero(size: int) -> int:
    """1 in the runs where it is 0, and 0 in the others."""
    return 1 - minimum(abs(size), 1) if may_equal(size, 0) else 0


FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "floor_div": lambda a, b: 0 if b == 0 else a // b,
    "minimum": minimum,
    "maximum": maximum,
}


def lowest(size: int) -> int:
    """A bound that holds over the symbols' ranges. It need not be reached."""
    return _lower_bound(size, _PROOF_DEPTH) if isinstance(size, Size) else size


def highest(size: int) -> int:
    return -lowest(-size)


def is_at_most(a: int, b: int) -> bool:
    """Whether `a <= b` is proved for every run."""
    return lowest(b - a) >= 0


def may_equal(a: int, b: int) -> bool:
    return lowest(a - b) <= 0 <= highest(a - b)


def is_zero_with(size: int, other: int) -> bool:
    """Whether the other is seen to be 0 in every run in which the size is."""
    if not isinstance(size, Size) or not may_equal(size, 0):
        return size != 0 or other == 0
    if len(size.terms) == 1:  # a product, which is 0 when one of its factors is
        factors = (x for x in size.atoms if x.low <= 0 <= x.high)
        if all(x in monomial for x in factors for monomial in _terms(other)):
            return True
    return other * known_divisor(size) % size == 0


def is_fixed(*sizes: int) -> bool:
    return not any(isinstance(size, Size) for size in sizes)


def symbols_of(*sizes: int) -> tuple[Symbol, ...]:
    return tuple(dict.fromkeys(x for size in sizes if isinstance(size, Size) for x in size.symbols))


def substituted(size: int, values: Mapping[Symbol, int]) -> int:
    """With other sizes, or numbers, for some of its symbols."""

    def value(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return values.get(atom, atom.size)
        return FUNCTIONS[atom.function](*(substituted(x, values) for x in (atom.left, atom.right)))

    return size.fold(int, value) if isinstance(size, Size) else size


def usual(size: int) -> int:
    """For choices that bear on speed alone."""
    return substituted(size, {symbol: symbol.usual for symbol in symbols_of(size)})


def known_divisor(size: int) -> int:
    """The largest number that is seen to divide it in every run."""
    return math.gcd(*_terms(size).values())


@singledispatch
def as_operand(other: object, size: Size) -> Any:
    """The size as an expression of the other operand's kind, if codegen has registered that."""


def _checked(operation: Callable[[int, int], T], a: Any, b: Any) -> T:
    if all(isinstance(x, Size | Integral) for x in (a, b)):
        return operation(*(x if isinstance(x, Size) else int(x) for x in (a, b)))
    left, right = (as_operand(b, a), b) if isinstance(a, Size) else (a, as_operand(a, b))
    plain: Any = {_sum: operator.add, _difference: operator.sub, _product: operator.mul}
    if left is None or right is None or operation not in plain:
        return NotImplemented  # type: ignore[no-any-return]
    return plain[operation](left, right)  # type: ignore[no-any-return]


def _terms(size: int) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size} if size else {}


def _of_terms(terms: Iterable[tuple[Monomial, int]]) -> int:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = [monomial for monomial, coefficient in totals.items() if coefficient]
    if not any(kept):
        return totals.get((), 0)
    size = Size()
    size.terms = {x: totals[x] for x in sorted(kept, key=lambda x: (-len(x), *map(str, x)))}
    return size


def of_atom(atom: Atom) -> int:
    return _of_terms([((atom,), 1)])


def _applied(function: str, a: int, b: int, low: int, high: int) -> int:
    if function != "floor_div":
        a, b = sorted((a, b), key=lambda x: (is_fixed(x), str(x)))
    return low if low == high else of_atom(Applied(function, a, b, low, high))


def _capped(size: int) -> int | None:
    """The x of a size that is `minimum(x, a number)`."""
    match list(_terms(size).items()):
        case [((Applied("minimum", left, right),), 1)] if is_fixed(right):
            return left
    return None


def _operand(size: int, atom: Atom | None = None) -> str:
    text = str(size)
    is_closed = text.isalnum() or text.isidentifier() or (atom is not None and "//" not in text)
    return text if is_closed else f"({text})"


@lru_cache(maxsize=1 << 16)
def _sum(a: int, b: int) -> int:
    return _of_terms([*_terms(a).items(), *_terms(b).items()])


def _difference(a: int, b: int) -> int:
    return _sum(a, _product(b, -1))


@lru_cache(maxsize=1 << 16)
def _product(a: int, b: int) -> int:
    return _of_terms(
        (tuple(sorted(x + y, key=str)), c * d)
        for x, c in _terms(a).items()
        for y, d in _terms(b).items()
    )


def _remainder(a: int, b: int) -> int:
    return a - a // b * b


@lru_cache(maxsize=1 << 16)
def _floor_div(a: int, b: int) -> int:
    """A run-time divisor of 0 may give anything: it divides only what is empty or guarded."""
    if isinstance(b, Size):
        return _by_size(a, b)
    if b <= 0:
        return -a // -b if b else 1 // b
    terms = _terms(a).items()
    whole = _of_terms((x, c // b) for x, c in terms if not x or c % b == 0)
    rest = a - whole * b
    if not isinstance(rest, Size):
        return whole
    constant, varying = rest.terms.get((), 0), {x: c for x, c in rest.terms.items() if x}
    if next(iter(varying.values())) < 0:  # so that rounding up has one form
        return whole - (b - 1 - rest) // b
    if (common := math.gcd(b, *varying.values())) > 1:
        reduced = _of_terms((x, c // common) for x, c in varying.items())
        return whole + (reduced + constant // common) // (b // common)
    for atom in rest.atoms:
        if isinstance(atom, Applied) and _has_fixed_divisor(atom) and varying.get((atom,)) == 1:
            others = rest - of_atom(atom)
            return whole + (atom.left + others * atom.right) // (atom.right * b)
    return whole + _applied("floor_div", rest, b, lowest(rest) // b, highest(rest) // b)


def _has_fixed_divisor(atom: Applied) -> bool:
    return atom.function == "floor_div" and is_fixed(atom.right)


def _by_size(a: int, b: Size) -> int:
    """By long division if that leaves nothing over, but for a constant factor."""
    for atom in b.atoms:
        if a != 0 and all(atom in monomial for monomial in (*_terms(a), *b.terms)):
            return _without(a, atom) // _without(b, atom)
    factor = known_divisor(b)
    divisor = b // factor
    (leading, coefficient), *_ = _terms(divisor).items()
    quotient, rest = 0, a
    while rest != 0:
        (monomial, own), *_ = _terms(rest).items()
        if own % coefficient or any(monomial.count(x) < leading.count(x) for x in leading):
            if lowest(a) >= 0 and lowest(b) >= 0:
                low, high = lowest(a) // max(highest(b), 1), highest(a) // max(lowest(b), 1)
                return _applied("floor_div", a, b, low, high)
            reach = max(-lowest(a), highest(a))
            return _applied("floor_div", a, b, -reach, reach)
        others = list(monomial)
        for atom in leading:
            others.remove(atom)
        step = _of_terms([(tuple(others), own // coefficient)])
        quotient, rest = quotient + step, rest - step * divisor
    return quotient // factor


def _without(size: int, factor: Atom) -> int:
    """Divided by an atom that every term has."""
    terms = _terms(size).items()
    return _of_terms((x[: x.index(factor)] + x[x.index(factor) + 1 :], c) for x, c in terms)


def _decided_at_most(a: int, b: int) -> bool:
    if not is_at_most(a, b) and not is_at_most(b + 1, a):
        raise Undecided(f"whether {a} is at most {b} depends on the sizes of a run")
    return is_at_most(a, b)


def _decided_less(a: int, b: int) -> bool:
    return not _decided_at_most(b, a)


@lru_cache(maxsize=1 << 16)
def _lower_bound(size: int, depth: int) -> int:
    """By intervals, and by opening an atom so that its operands can cancel against other terms."""
    if not isinstance(size, Size):
        return size
    bound = sum(_term_bound(monomial, c) for monomial, c in size.terms.items())
    if not depth or len(size.atoms) == 1:
        return bound
    lone = ((x[0], c) for x, c in size.terms.items() if len(x) == 1)
    opened = [(x, c) for x, c in lone if isinstance(x, Applied)]
    for atom, coefficient in sorted(opened, key=lambda pair: -len(str(pair[0]))):
        rest = size - coefficient * of_atom(atom)
        if _has_fixed_divisor(atom):
            numerator = atom.left - (atom.right - 1 if coefficient > 0 else 0)
            scaled = _lower_bound(rest * atom.right + coefficient * numerator, depth - 1)
            return max(bound, -(-scaled // atom.right))
        if atom.function != "floor_div":
            sides = (
                _lower_bound(rest + coefficient * x, depth - 1) for x in (atom.left, atom.right)
            )
            is_below_both = (atom.function == "minimum") == (coefficient > 0)
            return max(bound, min(sides) if is_below_both else max(sides))
    return bound


def _term_bound(monomial: Monomial, coefficient: int) -> int:
    low = high = coefficient
    for atom in monomial:
        corners = [x * y for x in (low, high) for y in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
    if coefficient < 0 and len(monomial) > 1 and all(atom.low >= 0 for atom in monomial):
        return max([low, *(-most for most in _undivided(monomial, -coefficient))])
    return low


def _undivided(monomial: Monomial, coefficient: int) -> Iterator[int]:
    """Upper bounds from `b * (a // b) <= a`, as in a shape with a size that was inferred."""
    for atom in monomial:
        if isinstance(atom, Applied) and atom.function == "floor_div" and lowest(atom.left) >= 0:
            (divisor, factor), *more = _terms(atom.right).items()
            rest = Counter(monomial) - Counter([atom])
            if divisor and factor > 0 and not more and Counter(divisor) <= rest:
                others = _of_terms([(tuple((rest - Counter(divisor)).elements()), coefficient)])
                yield highest(others * atom.left) // factor
