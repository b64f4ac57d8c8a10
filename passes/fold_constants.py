from dataclasses import dataclass

from layoutc.ir import Node, evaluate_constant
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class FoldConstants(Rule):
    """Compute at compile time every node that reads only constants. Layouts are kept."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if (constants := evaluate_constant(node)) is None:
            return None
        return [
            rewriter.append(Node(constant, (), (type,), node.sources)).output
            for constant, type in zip(constants, node.types, strict=True)
        ]
