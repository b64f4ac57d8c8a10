"""Holding the candidates of a layer to the algorithm that a user pinned."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from layoutc.errors import UsageError
from layoutc.ir import Algorithm, Node
from layoutc.passes.selection import former_names
from layoutc.passes.selection.problem import members
from layoutc.passes.selection.protocol import Candidate, Pin

Offers = dict[Node, list[Candidate]]


def pinned(offers: Offers, pins: Sequence[Pin]) -> Offers:
    """A layer may come to several nodes, and an algorithm is pinned on those that can have it."""
    if not pins:
        return offers
    possible = _algorithms(offers)
    wanted: dict[Node, set[str]] = defaultdict(set)
    for pin in pins:
        for node, names in possible.items():
            if pin.layer in node.sources and pin.algorithm in names:
                wanted[node].add(pin.algorithm)

    def is_allowed(node: Node, candidate: Candidate) -> bool:
        held = (member for member in members(node, candidate) if member in wanted)
        return all(candidate.algorithm.name in wanted[member] for member in held)

    allowed = {node: [c for c in own if is_allowed(node, c)] for node, own in offers.items()}
    covered = covered_by(allowed)
    if lost := [node for node in possible if node not in covered]:
        raise UsageError(f"the pins contradict each other: they leave no kernel for {lost[0]}")
    return allowed


def checked(offers: Offers, pins: Sequence[Pin]) -> tuple[Pin, ...]:
    """The pins under their algorithms' present names. `offers` are all of a model's."""
    possible = _algorithms(offers).items()

    def names(layer: str) -> set[str]:
        return {name for node, own in possible if layer in node.sources for name in own}

    return tuple(replace(pin, algorithm=_checked(pin, names(pin.layer))) for pin in pins)


def covered_by(offers: Offers) -> set[Node]:
    """The nodes that some candidate computes."""
    return {x for node, own in offers.items() for c in own for x in members(node, c)}


def _algorithms(offers: Offers) -> dict[Node, set[str]]:
    possible: dict[Node, set[str]] = defaultdict(set)
    for node, candidates in offers.items():
        for candidate in candidates:
            for member in members(node, candidate):
                possible[member].add(candidate.algorithm.name)
    return possible


def _checked(pin: Pin, names: set[str]) -> str | None:
    """The present name of the pin's algorithm, which must be among those of its layer."""
    if not names:
        raise UsageError(f"a pin names the layer {pin.layer!r}, which no kernel comes from")
    if not pin.algorithm or pin.algorithm in names:
        return pin.algorithm
    current = former_names.current(Algorithm(pin.algorithm)).name
    if current not in names:
        offered = ", ".join(sorted(names))
        raise UsageError(f"layer {pin.layer!r} cannot use {pin.algorithm}. It can use {offered}.")
    return current
