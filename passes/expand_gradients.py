import math
from dataclasses import dataclass, replace

from layoutc.ir import Arg, Node, Value
from layoutc.ops import Conv, Dimshuffle, Elementwise, FilterGradient, Reduce, Reshape, Slice, Sums
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class ExpandGradients(Rule):
    """Write filter gradients and sums in the ops of inference, for a target with only those."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        match node.op:
            case FilterGradient() as op:
                data, gradient, *extras = node.inputs
                product = _as_conv(replace(op, epilogue=Arg(0)), data, gradient, rewriter)
                if op.epilogue == Arg(0):
                    return product
                return rewriter.add(Elementwise(op.epilogue), product, *extras)
            case Sums(axes, formulas):
                terms = (
                    node.inputs[x.index]
                    if isinstance(x, Arg)
                    else rewriter.add(Elementwise(x), *node.inputs)
                    for x in formulas
                )
                return [rewriter.add(Reduce(axes, "sum"), term) for term in terms]
        return None


def _as_conv(op: FilterGradient, data: Value, gradient: Value, rewriter: Rewriter) -> Value:
    batch, channels, *extents = data.shape
    swap = Dimshuffle((1, 0, *range(2, data.type.rank)))
    if op.groups == 1:
        images = rewriter.add(swap, data)
    else:
        split = Reshape((batch, op.groups, channels // op.groups, math.prod(extents)))
        turned = rewriter.add(Dimshuffle((2, 1, 0, 3)), rewriter.add(split, data))
        images = rewriter.add(Reshape((channels // op.groups, op.groups * batch, *extents)), turned)
    conv = Conv(strides=op.dilations, pads=op.pads, dilations=op.strides, groups=op.groups)
    result = rewriter.add(conv, images, rewriter.add(swap, gradient))
    # Where the stride leaves the last pixels unread, there is room for more taps than there are.
    if result.shape[2:] != op.sizes:
        rank, shape = data.type.rank, (*result.shape[:2], *op.sizes)
        result = rewriter.add(Slice((0,) * rank, (1,) * rank, shape), result)
    return rewriter.add(swap, result)
