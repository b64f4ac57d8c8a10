"""Candidates for a node with run-time sizes, from those of the same node at a few fixed ones.

The schedules are those of the usual size. At the other sizes each is priced as the best one with
the same algorithm and the same layouts for its neighbours.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields, replace

from layoutc.ir import Input, InvalidIR, Node, Op, TensorType, Value
from layoutc.ir.binding import Binding, bound, symbols_in
from layoutc.ir.sizes import highest
from layoutc.passes.selection import Candidate, Sample

Offer = Callable[[Node, Binding], Sequence[Candidate]]


def priced_over(node: Node, samples: Sequence[Sample], offer: Offer) -> list[Candidate]:
    weighted: list[tuple[float, Node, Sequence[Candidate]]] = []
    for sample in samples or [Sample((), 1.0)]:
        values = sample.values_of(symbols_in(node))
        if fixed := _at(node, values):
            weighted.append((sample.weight, fixed, offer(fixed, values)))
    if not weighted:
        largest = {symbol: symbol.high for symbol in symbols_in(node)}
        fixed = _at_bounds(node, largest)
        weighted = [(1.0, fixed, offer(fixed, largest))]
    if not weighted[0][2]:
        return []

    (weight, first, candidates), *others = weighted
    costs = [weight * candidate.cost for candidate in candidates]
    for weight, fixed, own in others:
        best: dict[Hashable, float] = {}
        for candidate in sorted(own, key=lambda candidate: candidate.cost):
            best.setdefault(_kind(fixed, candidate), candidate.cost)
        # Where layouts coincide at one size, only one of them is offered there.
        ratio = min(best.values(), default=0) / (min(x.cost for x in candidates) or math.inf)
        for at, candidate in enumerate(candidates):
            costs[at] += weight * best.get(_kind(first, candidate), ratio * candidate.cost)
    return [
        replace(candidate, cost=cost, op=candidate.op and _carried_back(candidate.op, first, node))
        for candidate, cost in zip(candidates, costs, strict=True)
    ]


def _at(node: Node, values: Binding) -> Node | None:
    """The node at fixed sizes, unless it is invalid there, or an operand or result is empty."""
    op = bound(node.op, values)
    inputs = tuple(_stand_in(value, bound(value.type, values)) for value in node.inputs)
    try:
        types = op.infer([value.type for value in inputs])
    except InvalidIR:
        return None
    sized = [new.type for new, old in zip(inputs, node.inputs, strict=True) if new.type != old.type]
    is_empty = any(size <= 0 for type in (*sized, *types) for size in type.shape)
    return None if is_empty else Node(op, inputs, types, node.sources)


def _at_bounds(node: Node, values: Binding) -> Node:
    """For a node that is empty at every sample, as x[h:w] may be: each size at its own largest."""

    def largest(type: TensorType) -> TensorType:
        return type.with_shape(tuple(max(highest(size), 1) for size in type.shape))

    inputs = tuple(_stand_in(value, largest(value.type)) for value in node.inputs)
    return Node(bound(node.op, values), inputs, tuple(map(largest, node.types)), node.sources)


def _stand_in(value: Value, type: TensorType) -> Value:
    if value.constant is not None:
        return value
    return Node(Input("", type.dtype, type.shape), (), (type,)).output


def _kind(node: Node, candidate: Candidate) -> Hashable:
    pairs = zip(node.inputs, candidate.inputs, strict=True)
    read = tuple(layout for value, layout in pairs if value.constant is None)
    return candidate.algorithm.name, read, candidate.outputs, tuple(x.op for x in candidate.prepare)


def _carried_back(chosen: Op, fixed: Node, node: Node) -> Op:
    """What a candidate changed of the op at fixed sizes, as a change of the symbolic one."""
    changed = {
        field.name: getattr(chosen, field.name)
        for field in fields(chosen)
        if getattr(chosen, field.name) != getattr(fixed.op, field.name)
    }
    return replace(node.op, **changed)
