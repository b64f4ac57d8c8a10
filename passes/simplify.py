from dataclasses import dataclass

from layoutc.ir import Arg, Node
from layoutc.ops import Concat, Elementwise, Pad, Reduce, Reshape, Slice
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class Simplify(Rule):
    """Remove the nodes that change nothing, and join reshapes that follow one another."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if len(node.inputs) != 1:
            return None
        (data,) = node.inputs
        unchanged = node.types == (data.type,)
        match node.op:
            case Concat() | Elementwise(Arg()) | Pad() | Reduce() | Reshape() if unchanged:
                return data
            case Slice(steps=steps) if unchanged and all(step > 0 for step in steps):
                return data
            case Reshape() if isinstance(data.node.op, Reshape):
                return rewriter.add(node.op, *data.node.inputs)
        return None
