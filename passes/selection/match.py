"""Groups of nodes that one kernel computes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from layoutc.ir import Graph, Node, Op, Value, require
from layoutc.ir.verifier import are_alike


@dataclass(frozen=True)
class Match:
    """Some `nodes` in the graph's order, and one `op` that makes `outputs` of `inputs` as they do.

    Their other results then never exist.
    """

    nodes: tuple[Node, ...]
    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(layer for node in self.nodes for layer in node.sources))

    @cached_property
    def fused(self) -> Node:
        """The node that would stand in their place."""
        types = self.op.infer([value.type for value in self.inputs])
        require(
            are_alike(types, [value.type for value in self.outputs]),
            f"{self.op.mnemonic} does not give the types of the nodes {self.nodes} that it covers",
        )
        return Node(self.op, self.inputs, types, self.sources)

    @cached_property
    def anchor(self) -> Node:
        """Where the fused node runs: at the last one that reads from outside the group."""
        outward = [x for x in self.nodes if any(value in self.inputs for value in x.inputs)]
        return outward[-1]

    def can_run(self, graph: Graph, order: Mapping[Node, int]) -> bool:
        """Whether the rest of the graph needs only its outputs, and none before the anchor.

        That makes it convex, and also keeps any two groups from waiting for each other.
        """
        for value in (value for node in self.nodes for value in node.outputs):
            readers = [node for node in graph.readers[value] if node not in self.nodes]
            if value not in self.outputs and (readers or value in graph.outputs.values()):
                return False
            if any(order[reader] < order[self.anchor] for reader in readers):
                return False
        return True
