from dataclasses import dataclass

from layoutc.ir import Node
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Dimshuffle, MatMul, Reshape
from layoutc.ops.axes import invert
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class AbsorbDimshuffles(Rule):
    """Where a dense layer reads a shuffled and flattened tensor, shuffle its weights instead."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(node.op, MatMul):
            return None
        flat, weights, *extras = node.inputs
        if not isinstance(flat.node.op, Reshape) or weights.constant is None or flat.type.rank != 2:
            return None
        (shuffled,) = flat.node.inputs
        shuffle = shuffled.node.op
        if not isinstance(shuffle, Dimshuffle):
            return None
        if shuffle.perm[0] != 0 or shuffled.shape[0] != flat.shape[0]:
            return None
        if not is_fixed(*shuffled.shape[1:]):
            return None

        # Axis 0 counts outputs in `filters` as it counts samples in the data.
        filters = weights.constant.T.reshape(-1, *shuffled.shape[1:])
        reordered = filters.transpose(invert(shuffle.perm)).reshape(len(filters), -1).T
        data = rewriter.add(flat.node.op, *shuffled.node.inputs)
        return rewriter.add(node.op, data, rewriter.constant(reordered), *extras)
