"""Ordering a program's nodes by its state: what others wait for, and what is written in place."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import networkx as nx

from layoutc.ir import Graph, Node, Value
from layoutc.ops import Contraction, Elementwise, Overwrite, ScatterInPlace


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


class InPlaceUpdates:
    """The order of a program's nodes. `owner` gives the value in whose memory another lies."""

    def __init__(self, nodes: Sequence[Node], owner: Callable[[Value], Value]) -> None:
        self._owner, self._places = owner, {node: at for at, node in enumerate(nodes)}
        self._readers: dict[Value, list[Node]] = defaultdict(list)
        self._order: nx.DiGraph[Node] = nx.DiGraph()
        self._order.add_nodes_from(nodes)
        for node in nodes:
            for value in map(owner, node.inputs):
                self._readers[value].append(node)
                if value.node in self._places:
                    self._order.add_edge(value.node, node)

    def put_in_place(self, old: Value, new: Value) -> bool:
        """Have the writer of `new` wait for the readers of `old`, unless they wait for it."""
        writer = new.node
        for at, value in enumerate(writer.inputs):
            is_aligned = _reads_elementwise(writer, at) and value.type == new.type
            if self._owner(value) == old and not is_aligned:
                return False
        others = [node for node in self._readers[old] if node is not writer]
        if any(nx.has_path(self._order, writer, reader) for reader in others):
            return False
        self._order.add_edges_from((reader, writer) for reader in others)
        return True

    @property
    def order(self) -> list[Node]:
        return list(nx.lexicographical_topological_sort(self._order, self._places.__getitem__))


def _reads_elementwise(node: Node, at: int) -> bool:
    """Whether each element of an input is read only for the same element of the result."""
    if isinstance(node.op, Overwrite | ScatterInPlace):
        return at == 0
    return isinstance(node.op, Elementwise) or (isinstance(node.op, Contraction) and at >= 2)
