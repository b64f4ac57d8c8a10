from dataclasses import dataclass, replace

from layoutc.ir import Node
from layoutc.ops import Conv, Pad
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class FoldPadding(Rule):
    """Make spatial padding with zeros a part of the convolution that reads it."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(node.op, Conv):
            return None
        data, *rest = node.inputs
        pad = data.node.op
        if not isinstance(pad, Pad) or pad.value != 0 or pad.pads[:2] != ((0, 0), (0, 0)):
            return None
        pairs = zip(node.op.pads, pad.pads[2:], strict=True)
        pads = tuple((own[0] + more[0], own[1] + more[1]) for own, more in pairs)
        rewriter.credit(data.node)
        return rewriter.node(replace(node.op, pads=pads), [*data.node.inputs, *rest]).outputs
