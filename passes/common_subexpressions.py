from collections.abc import Hashable
from dataclasses import dataclass

from layoutc.ir import Constant, Graph, Node
from layoutc.passes.rewriter import Replacement, Rewriter

# Larger constants are not compared here; equal ones are still stored once in the library.
_COMPARED_BYTES = 1 << 16


@dataclass(frozen=True)
class ShareCommonSubexpressions:
    """Compute once what several nodes compute alike."""

    def __call__(self, graph: Graph) -> Graph:
        seen: dict[Hashable, Node] = {}

        def share(node: Node, _: Rewriter) -> Replacement:
            first = seen.setdefault((_identity(node), node.inputs, node.types), node)
            return None if first is node else first.outputs

        return Rewriter(graph).run(share)


def _identity(node: Node) -> Hashable:
    if isinstance(node.op, Constant) and node.op.array.nbytes <= _COMPARED_BYTES:
        return node.op.array.tobytes()
    return node.op
