import math
from dataclasses import dataclass
from typing import Any

from layoutc.ir import Node
from layoutc.ir.sizes import usual
from layoutc.ops import Pool
from layoutc.passes.rewriter import Replacement, Rewriter, Rule

_PASS = 6  # the taps that one more pass over memory is worth


@dataclass(frozen=True)
class SeparatePools(Rule):
    """Pool large windows that overlap one axis at a time: 13×13 takes 26 taps, and not 169."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(op := node.op, Pool) or len(node.types) > 1:
            return None
        first, *rest = [axis for axis, size in enumerate(op.sizes) if size != 1] or [0]
        along, others = (
            _only(op, [first]),
            _only(op, [a for a in range(len(op.sizes)) if a != first]),
        )
        (between,) = along.infer(node.input_types)
        apart = between.size * (op.sizes[first] + _PASS)
        apart += node.output.type.size * math.prod(others.sizes)
        if not rest or usual(apart) >= usual(node.output.type.size * math.prod(op.sizes)):
            return None
        return rewriter.add(others, rewriter.add(along, *node.inputs))


def _only(op: Pool, axes: list[int]) -> Pool:
    """A mean's divisor is a product over the axes, so it separates too."""
    neutral = {"sizes": 1, "strides": 1, "dilations": 1, "pads": (0, 0), "counted": (0, 0)}
    fields: dict[str, Any] = {
        name: tuple(own if axis in axes else value for axis, own in enumerate(getattr(op, name)))
        for name, value in neutral.items()
    }
    return Pool(op.kind, **fields)
