from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Arg, Array, Call, Formula, Node, Value
from layoutc.ir.binding import symbols_in
from layoutc.ops import Contraction, IntegerContraction
from layoutc.passes.fuse_epilogues import absorbing
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class FoldBatchNorm(Rule):
    """Fold a constant scale and shift per channel into the weights and bias before it.

    The scaled weights are a new constant, so other readers of the old one are not affected.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        computed = {value for value in node.inputs if value.constant is None}
        if len(computed) != 1:
            return None
        (value,) = computed
        if not (fused := absorbing(value, node, rewriter)):
            return None
        op, (data, weights, *extras) = fused
        if weights.constant is None or not (line := _as_line(op, value, extras)):
            return None

        slope, intercept = line
        weight_axis, result_axis = op.channel_axes(value.type.rank)
        if slope.size != slope.shape[result_axis]:
            return None
        dtype = value.type.dtype
        if (slope != 1).any():
            factors = np.swapaxes(slope, weight_axis, result_axis)
            weights = rewriter.constant(weights.constant * factors, dtype)
        rewriter.credit(value.node)
        bias = rewriter.constant(intercept, dtype)
        return rewriter.add(replace(op, epilogue=Arg(0) + Arg(1)), data, weights, bias)


def _as_line(op: Contraction, result: Value, extras: list[Value]) -> tuple[Array, Array] | None:
    """The slope and intercept of an epilogue that is a constant, finite line in the sum."""
    arrays = [array for extra in extras if (array := extra.constant) is not None]
    slope = _slope(op.epilogue)
    is_real = result.type.dtype.is_float and not isinstance(op, IntegerContraction)
    if slope is None or len(arrays) < len(extras) or not is_real:
        return None
    if symbols_in(op.epilogue):
        return None
    dtypes = [value.type.dtype for value in (result, *extras)]
    zero = np.zeros((1,) * result.type.rank)
    line = (
        slope.evaluate(dtypes, [zero + 1, *arrays]),
        op.epilogue.evaluate(dtypes, [zero, *arrays]),
    )
    return line if all(np.isfinite(part).all() for part in line) else None


def _slope(formula: Formula) -> Formula | None:
    """The formula without its added terms, if x0 occurs once and is only scaled and shifted."""
    if formula == Arg(0):
        return formula
    if not isinstance(formula, Call):
        return None
    varying = [at for at, operand in enumerate(formula.operands) if 0 in operand.arguments]
    if len(varying) != 1 or (inner := _slope(formula.operands[varying[0]])) is None:
        return None
    match formula.function, varying[0]:
        case ("add", _) | ("sub", 0):
            return inner
        case ("neg", _) | ("sub", 1):
            return -inner
        case "mul", at:
            return inner * formula.operands[1 - at]
        case "div", 0:
            return inner / formula.operands[1]
    return None
