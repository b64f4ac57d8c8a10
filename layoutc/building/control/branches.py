"""Choosing between two ways to compute some values."""

from collections.abc import Sequence

from layoutc.building.control.bodies import OpenBody
from layoutc.building.network import Network
from layoutc.ir import Value
from layoutc.ops import If


def can_join(a: Sequence[Value], b: Sequence[Value]) -> bool:
    """Whether they may be the results of an If's two branches."""
    return [(x.type.dtype, x.type.rank) for x in a] == [(x.type.dtype, x.type.rank) for x in b]


def branch(net: Network, condition: int, then: OpenBody, otherwise: OpenBody) -> list[Value]:
    """An outer value that both branches hand on does not go through the If, and is not copied."""
    results = list(then.results)
    differing = [at for at, value in enumerate(otherwise.results) if value != results[at]]
    if not differing:
        return results
    bodies = [OpenBody(x.nodes, [x.results[at] for at in differing]) for x in (then, otherwise)]
    inputs = list(dict.fromkeys(value for body in bodies for value in body.captures))
    op = If(condition, bodies[0].closed(inputs), bodies[1].closed(inputs))
    for at, value in zip(differing, net.emit(op, *inputs), strict=True):
        results[at] = value
    return results
