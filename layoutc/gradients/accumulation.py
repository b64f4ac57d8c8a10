"""Summing the gradients that a value gets from its readers.

An unrolled loop reads a sequence a slice at a time, and its weights at every step. Added one by
one, each term would be a pass over the whole sequence, or over the whole matrix.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence

from layoutc.building.network import Network
from layoutc.ir import Value
from layoutc.ops import Concat, MatMul, Pad


class GradientSum:
    """Adds terms as they come, but for those that are cheaper together."""

    def __init__(self, net: Network) -> None:
        self._net = net
        self._total: Value | None = None
        self._products: list[Value] = []
        self._padded: dict[int, list[Value]] = defaultdict(list)  # by their axis

    def add(self, term: Value) -> None:
        if _is_thin_product(term):
            self._products.append(term)
        elif (axis := _padded_axis(term)) is not None:
            self._padded[axis].append(term)
        else:
            self._add_now(term)

    def total(self) -> Value:
        for axis, terms in self._padded.items():
            for term in _side_by_side(self._net, terms, axis):
                self._add_now(term)
        if self._products:
            self._add_now(_one_product(self._net, self._products))
        assert self._total
        return self._total

    def _add_now(self, term: Value) -> None:
        self._total = self._net.map(operator.add, self._total, term) if self._total else term


def _is_thin_product(term: Value) -> bool:
    """Whether copying its factors is less work than reading and writing a sum."""
    if term.node.op != MatMul() or term.type.rank != 2:
        return False
    return sum(factor.type.size for factor in term.node.inputs) < 2 * term.type.size


def _one_product(net: Network, products: Sequence[Value]) -> Value:
    if len(products) == 1:
        return products[0]
    lefts, rights = zip(*(term.node.inputs for term in reversed(products)), strict=True)
    return net.add(MatMul(), net.add(Concat(1), *lefts), net.add(Concat(0), *rights))


def _padded_axis(term: Value) -> int | None:
    if not isinstance(op := term.node.op, Pad) or op.value:
        return None
    axes = [axis for axis, pads in enumerate(op.pads) if any(pads)]
    return axes[0] if len(axes) == 1 else None


def _side_by_side(net: Network, terms: Sequence[Value], axis: int) -> Iterator[Value]:
    """One concat, if the parts that the terms pad do not overlap."""

    def span(term: Value) -> range:
        assert isinstance(term.node.op, Pad)
        before, after = term.node.op.pads[axis]
        return range(before, term.shape[axis] - after)

    ordered = sorted(terms, key=lambda term: span(term).start)
    spans = list(map(span, ordered))
    gaps = [later.start - own.stop for own, later in itertools.pairwise(spans)]
    if not gaps or min(gaps) < 0:
        yield from terms
        return
    befores, afters = [spans[0].start, *gaps], [0] * len(gaps)
    afters.append(terms[0].shape[axis] - spans[-1].stop)
    parts = (
        net.pad(term.node.inputs[0], axis, before, after)
        if before or after
        else term.node.inputs[0]
        for term, before, after in zip(ordered, befores, afters, strict=True)
    )
    yield net.add(Concat(axis), *parts)
