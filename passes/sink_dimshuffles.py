from dataclasses import dataclass

from layoutc.ir import Axes, Input, Node, Value
from layoutc.ops import Dimshuffle, Elementwise, Reshape
from layoutc.ops.axes import invert, is_broadcast, permute
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class SinkDimshuffles(Rule):
    """Move dimshuffles toward the outputs, through every op that allows it.

    Those that meet compose, and often cancel. One that is left costs nothing if selection can
    give its result the layout in which the data already lies.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if isinstance(node.op, Dimshuffle):
            (data,) = node.inputs
            if node.op.is_identity or _perm(data):
                return _shuffle(data, node.op.perm, rewriter)
            return None
        if isinstance(node.op, Reshape):
            (data,) = node.inputs
            return rewriter.add(node.op, *data.node.inputs) if _keeps_order(data) else None

        for value in node.inputs:
            if (perm := _perm(value)) and _can_lead(value, node):
                back = invert(perm)
                if op := node.op.transposed(back):
                    moved = rewriter.node(op, [_shuffle(x, back, rewriter) for x in node.inputs])
                    return [rewriter.add(Dimshuffle(perm), result) for result in moved.outputs]
        return None


def _perm(value: Value) -> Axes:
    """The permutation that made the value, or () if a dimshuffle did not make it."""
    return value.node.op.perm if isinstance(value.node.op, Dimshuffle) else ()


def _shuffle(value: Value, perm: Axes, rewriter: Rewriter) -> Value:
    if earlier := _perm(value):
        (value,), perm = value.node.inputs, permute(earlier, perm)
    shuffle = Dimshuffle(perm)
    return value if shuffle.is_identity else rewriter.add(shuffle, value)


def _keeps_order(value: Value) -> bool:
    """Whether a dimshuffle made the value, moving only axes of size 1."""
    moved = [axis for axis, size in zip(_perm(value), value.shape, strict=False) if size != 1]
    return bool(_perm(value)) and moved == sorted(moved)


def _can_lead(value: Value, node: Node) -> bool:
    """Whether moving this input's dimshuffle past the node adds none between two kernels."""

    def is_stretched(input: Value) -> bool:
        return isinstance(node.op, Elementwise) and is_broadcast(input.shape, node.types[0].shape)

    others = [
        input
        for input in node.inputs
        if _perm(input) != _perm(value) and input.constant is None and not is_stretched(input)
    ]
    # A graph input may take a dimshuffle from a computed value, but may not hand one back.
    is_computed = not isinstance(value.node.inputs[0].node.op, Input)
    return not is_stretched(value) and all(
        is_computed and isinstance(other.node.op, Input) for other in others
    )
