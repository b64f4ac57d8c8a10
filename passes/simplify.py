from dataclasses import dataclass

from layoutc.ir import Arg, Node, Value
from layoutc.ir.sizes import lowest
from layoutc.ops import Concat, Detach, Elementwise, Pad, Reduce, Reshape, Slice
from layoutc.ops.elementwise import broadcast_shape
from layoutc.passes.rewriter import Replacement, Rewriter, Rule, can_stand_for


@dataclass(frozen=True)
class Simplify(Rule):
    """Remove the nodes that change nothing, and join reshapes or slices that follow one another."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if len(node.inputs) > 1 and isinstance(node.op, Elementwise):
            inputs = tuple(map(_unstretched, node.inputs))
            is_whole = can_stand_for(broadcast_shape([x.shape for x in inputs]), node.output.shape)
            return rewriter.add(node.op, *inputs) if inputs != node.inputs and is_whole else None
        if len(node.inputs) != 1:
            return None
        (data,) = node.inputs
        unchanged = node.types == (data.type,)
        match node.op, data.node.op:
            case Concat() | Detach() | Elementwise(Arg()) | Pad() | Reduce() | Reshape(), _ if (
                unchanged
            ):
                return data
            case Slice(steps=steps), _ if unchanged and all(lowest(step) > 0 for step in steps):
                return data
            case Reshape(), Reshape():
                return rewriter.add(node.op, *data.node.inputs)
            case Slice() as second, Slice() as first:
                return rewriter.add(first.then(second), *data.node.inputs)
        return None


def _unstretched(value: Value) -> Value:
    """The tensor itself, if a slice does no more than broadcast it."""
    if isinstance(op := value.node.op, Slice):
        (source,) = value.node.inputs
        axes = zip(source.shape, op.shape, op.steps, strict=True)
        if all(old == 1 or (old, step) == (new, 1) for old, new, step in axes):
            return source
    return value
