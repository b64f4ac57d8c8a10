from dataclasses import dataclass

from layoutc.ir import Arg, Node
from layoutc.ops import Conv, Pool, Window
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class PoolFirst(Rule):
    """Take a mean pool before the linear 1×1 conv that it reads, which then has fewer pixels.

    DenseNet's transitions are so.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(pool := node.op, Pool) or pool.kind != "mean" or node.algorithm:
            return None
        (value,) = node.inputs
        if not (_is_linear_in_pixels(value.node) and rewriter.has_one_reader(value)):
            return None
        is_spatial = pool.windows[:2] == (Window(), Window())
        if not is_spatial or set(pool.pads) != {(0, 0)} or max(pool.strides) == 1:
            return None
        data, *others = value.node.inputs
        rewriter.credit(value.node)
        return rewriter.add(value.node.op, rewriter.add(pool, data), *others)


def _is_linear_in_pixels(node: Node) -> bool:
    """Whether it is a 1×1 conv with at most a bias."""
    if not isinstance(op := node.op, Conv) or len(node.types) > 1:
        return False
    is_pointwise = set(op.windows(node.inputs[1].shape)) == {Window()}
    are_biases = all(set(extra.shape[2:]) == {1} for extra in node.inputs[2:])
    return is_pointwise and are_biases and op.epilogue in (Arg(0), Arg(0) + Arg(1))
