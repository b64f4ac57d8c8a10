"""Einstein summation, as matrix products from left to right."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from layoutc.building.network import Network
from layoutc.ir import Value, require
from layoutc.ops import MatMul, Reduce

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"


class _Term(NamedTuple):
    """A tensor with one letter for each axis."""

    value: Value
    letters: str

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.letters, self.value.shape, strict=True))


def einsum(net: Network, equation: str, operands: Sequence[Value]) -> Value:
    spelled, result = _parse(equation, [value.type.rank for value in operands])
    first, *rest = (_diagonal(net, _Term(*pair)) for pair in zip(operands, spelled, strict=True))
    for at, term in enumerate(rest):
        needed = result + "".join(later.letters for later in rest[at + 1 :])
        first = _contract(net, first, term, needed)
    total = _summed(net, first, result)
    return net.transpose(total.value, [total.letters.index(letter) for letter in result])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result. An ellipsis gets Greek ones."""
    equation = equation.replace(" ", "")
    problem = f"the equation {equation!r} does not fit inputs of ranks {list(ranks)}"
    require(re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", equation), problem)
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    require(len(terms) == len(ranks), problem)
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    greek = "".join(chr(ord("\N{GREEK SMALL LETTER ALPHA}") + at) for at in range(max(hidden)))
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    terms = [t.replace("...", greek[len(greek) - n :]) for t, n in zip(terms, hidden, strict=True)]
    result = result.replace("...", greek)
    require(list(map(len, terms)) == list(ranks) and set(result) <= set("".join(terms)), problem)
    return terms, result


def _diagonal(net: Network, term: _Term) -> _Term:
    """Keep one axis for each letter."""
    value, letters = term
    firsts = [letters.index(letter) for letter in letters]
    if repeats := {at: first for at, first in enumerate(firsts) if at != first}:
        axes = {at: net.positions(value, first) for at, first in repeats.items()}
        shape = [size for at, size in enumerate(value.shape) if at not in repeats]
        value = net.reshape(net.gather(value, axes), shape)
    return _Term(value, "".join(dict.fromkeys(letters)))


def _summed(net: Network, term: _Term, needed: str) -> _Term:
    axes = tuple(at for at, letter in enumerate(term.letters) if letter not in needed)
    kept = "".join(letter for letter in term.letters if letter in needed)
    total = net.add(Reduce(axes, "sum"), term.value)
    return _Term(net.reshape(total, [term.sizes[letter] for letter in kept]), kept)


def _contract(net: Network, left: _Term, right: _Term, needed: str) -> _Term:
    shared = [letter for letter in left.letters if letter in right.letters]
    batch = "".join(letter for letter in shared if letter in needed)
    # Where one side has size 1 it broadcasts, and each side can be summed on its own.
    depth = "".join(
        x for x in shared if x not in needed and 1 not in (left.sizes[x], right.sizes[x])
    )
    left, right = (_summed(net, term, needed + depth) for term in (left, right))
    rows, columns = ("".join(x for x in term.letters if x not in shared) for term in (left, right))

    def matrices(term: _Term, *groups: str) -> Value:
        order = [term.letters.index(letter) for group in groups for letter in group]
        shape = [math.prod(term.sizes[letter] for letter in group) for group in groups]
        return net.reshape(net.transpose(term.value, order), shape)

    operands = matrices(left, *batch, rows, depth), matrices(right, *batch, depth, columns)
    product = net.add(MatMul(), *operands)
    sizes = (*(left.sizes[x] for x in rows), *(right.sizes[x] for x in columns))
    return _Term(net.reshape(product, (*product.shape[:-2], *sizes)), batch + rows + columns)
