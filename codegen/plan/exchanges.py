"""State that others write or read while a program runs, and the order of nodes that suits it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from layoutc.ir import Graph, Node, Value


@dataclass(frozen=True)
class Exchanges:
    """Inputs that arrive during a run, each with its stage, and outputs that others wait for.

    No departure waits for a later stage than it needs. Within a stage, they go in their order.
    """

    arrivals: Mapping[str, int] = field(default_factory=dict)
    departures: Sequence[str] = ()

    def ordered(
        self,
        nodes: Sequence[Node],
        graph: Graph,
        written: Mapping[str, Value],
        owner: Callable[[Value], Value],
    ) -> list[Node]:
        """`written` has the buffer of each output, and `owner` that of any value."""
        stages = {graph.inputs[name].node: stage for name, stage in self.arrivals.items()}
        for node in nodes:
            stages[node] = max((stages.get(owner(x).node, 0) for x in node.inputs), default=0)
        needed: dict[Node, float] = {}
        for rank, name in enumerate(self.departures):
            needed.setdefault(written[name].node, rank)
        for node in reversed(nodes):
            for source in (owner(value).node for value in node.inputs):
                needed[source] = min(needed.get(source, math.inf), needed.get(node, math.inf))
        return sorted(nodes, key=lambda node: (stages[node], needed.get(node, math.inf)))
