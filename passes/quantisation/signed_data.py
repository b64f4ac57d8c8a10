from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Arg, DType, Node
from layoutc.ops import IntegerContraction, IntegerConv
from layoutc.ops.quantisation import TO_SIGNED
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class SignData(Rule):
    """Give integer products their data less 128, as Arm's `sdot` multiplies only int8 by int8."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if node.algorithm or not isinstance(op := node.op, IntegerContraction):
            return None
        data, weights, *extras = node.inputs
        is_depthwise = isinstance(op, IntegerConv) and weights.shape[1] == 1
        dtypes = data.type.dtype, weights.type.dtype
        if dtypes != (DType.u8, DType.i8) or weights.constant is None or is_depthwise:
            return None
        rank = data.type.rank
        totals = weights.constant.sum(op.k_axes(rank), keepdims=True)
        offsets = rewriter.constant(128 * np.swapaxes(totals, *op.channel_axes(rank)), DType.i32)
        arguments = [Arg(0) + Arg(len(extras) + 1), *map(Arg, range(1, len(extras) + 1))]
        op = replace(op, epilogue=op.epilogue.substitute(arguments), zero=(op.zero or 0) - 128)
        return rewriter.add(op, rewriter.add(TO_SIGNED, data), weights, *extras, offsets)
