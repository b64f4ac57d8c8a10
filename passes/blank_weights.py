from dataclasses import dataclass

import numpy as np

from layoutc.ir import Constant, Node
from layoutc.ir.binding import symbols_in
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class BlankWeights(Rule):
    """`FoldConstants` without the arithmetic, for a plan whose results nobody will read."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not node.inputs or any(value.constant is None for value in node.inputs):
            return None
        if symbols_in(node):
            return None
        zeros = (np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape) for x in node.types)
        pairs = zip(zeros, node.types, strict=True)
        return [rewriter.append(Node(Constant(array), (), (type,))).output for array, type in pairs]
