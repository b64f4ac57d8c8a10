from dataclasses import dataclass

from layoutc.ir import Graph


@dataclass(frozen=True)
class RemoveDeadCode:
    """Drop the nodes that no output needs."""

    def __call__(self, graph: Graph) -> Graph:
        return graph.pruned()
