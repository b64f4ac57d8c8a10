from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, DType, Formula, Node, call
from layoutc.ops import Elementwise
from layoutc.ops.quantisation import saturated
from layoutc.passes.operands import Operands
from layoutc.passes.quantisation.affine import Affine
from layoutc.passes.quantisation.operands import is_quantize, number_of
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class FoldRequantisation(Rule):
    """Between integers and a Quantize, fold scales, biases and sums into one factor for each.

    A ReLU or a clip that the result's range makes needless goes too.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if node.algorithm or not is_quantize(node):
            return None
        data, (scale, zero) = node.inputs[0], map(number_of, node.inputs[1:])
        real = Affine.of(data, rewriter.has_one_reader) if scale and zero is not None else None
        steps = real.times(np.array(1 / scale)) if real and scale else None
        if not (steps and steps.factors and steps.is_finite and zero is not None):
            return None
        operands, dtype, rank = Operands(), node.output.type.dtype, data.type.rank

        def constant(array: Array) -> Formula:
            array = array.reshape((1,) * (rank - array.ndim) + array.shape)
            is_uniform = (array == array.flat[0]).all() and max(array.shape, default=1) > 1
            is_covered = any(x.shape == data.shape for x in steps.factors)
            array = array.flat[:1].reshape((1,) * rank) if is_uniform and is_covered else array
            return operands.refer(rewriter.constant(array, DType.f32))

        # Ties go to even before the zero point is added, so an odd one must wait for the rounding.
        odd = zero % 2
        level = constant(steps.offset + zero - odd)
        for value, factor in steps.factors.items():
            level = call("f32", operands.refer(value)) * constant(factor) + level
        if odd:
            level = call("rint", level) + 1.0
        (lowest, highest), (low, high) = dtype.limits, np.rint([steps.low, steps.high]) + zero
        if low > lowest:
            level = call("max", level, float(low))
        if high < highest:
            level = call("min", level, float(high))
        if not operands.values:
            return None
        for folded in reversed(steps.nodes):
            rewriter.credit(folded)
        return rewriter.add(Elementwise(saturated(dtype, level)), *operands.values)
