from dataclasses import dataclass
from functools import partial

import numpy as np

from layoutc.ir import Arg, Array, Axes, DType, Node, Value, call, evaluate_constant
from layoutc.ops import Contraction, Conv, Elementwise, IntegerConv, IntegerMatMul, MatMul, Pad
from layoutc.ops.integer_winograd import largest_sum
from layoutc.ops.quantisation import BYTES, CENTRE, DEQUANTIZE, TO_UNSIGNED
from layoutc.passes.quantisation.operands import Quantised, QuantisedWeights, number_of
from layoutc.passes.rewriter import Replacement, Rewriter, Rule

_XOR = Elementwise(call("bit_xor", Arg(0), Arg(1)))

_OFFSETS = Elementwise(call("i32", Arg(0)) * Arg(1))
_WHOLE_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class MultiplyIntegers(Rule):
    """Multiply the levels of quantised data and weights, and dequantize the sums.

    Σ (x - z) w is Σ x w - z Σ w, and the weights' own zero points go into them.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not is_plain_product(node) or not isinstance(found := operands_of(node), tuple):
            return None
        assert isinstance(node.op, Contraction)
        data, weights, weight_scales = found
        rank, add = weights.ndim, partial(_folded, rewriter)
        n_axis, channel_axis = node.op.channel_axes(rank)

        def by_channel(array: Array, dtype: DType) -> Value:
            return rewriter.constant(np.swapaxes(array, n_axis, channel_axis), dtype)

        levels, zero = data.levels, data.zero
        if levels.type.dtype is DType.i8:
            levels, zero = add(TO_UNSIGNED, levels), add(TO_UNSIGNED, zero)
        sums = _sums(node.op, levels, zero, rewriter.constant(weights), rewriter)
        totals = by_channel(weights.sum(node.op.k_axes(rank), keepdims=True), DType.i32)
        offsets = rewriter.constant(np.zeros((1,) * rank, np.int32))
        is_small = largest_sum(weights, node.op.k_axes(rank)) <= _WHOLE_IN_FLOAT32
        if number_of(zero) and data.scale and is_small:  # then they can join the bias
            offsets = add(_OFFSETS, zero, totals)
        elif number_of(zero) != 0:
            sums = _less_offsets(sums, zero, totals, rewriter)
        if not data.scale:
            return sums
        scale = add(Elementwise(Arg(0) * Arg(1)), data.scale, by_channel(weight_scales, DType.f32))
        return rewriter.add(DEQUANTIZE, sums, scale, offsets)


def is_plain_product(node: Node) -> bool:
    """Whether it is a conv or a matmul that no pass has worked on."""
    op = node.op
    if node.algorithm or not isinstance(op, Conv | MatMul) or len(node.inputs) != 2:
        return False
    return op == (
        Conv(op.strides, op.pads, op.dilations, op.groups) if type(op) is Conv else MatMul()
    )


def operands_of(node: Node) -> tuple[Quantised, Array, Array] | str:
    """A product's data, whole weights and their scales, or why it cannot be of integers."""
    op, data = node.op, Quantised.behind(node.inputs[0])
    assert isinstance(op, Contraction)
    if not data or data.levels.type.dtype not in BYTES:
        return "its data is not quantised to 8 bits"
    if not (given := QuantisedWeights.behind(node.inputs[1])):
        return "its weights are not a constant of up to 8 bits"
    if given.zero.dtype.kind == "f":
        return "its weights' zero points are not whole"
    rank, k_axes = given.levels.ndim, op.k_axes(given.levels.ndim)
    if isinstance(op, MatMul) and set(given.levels.shape[:-2]) - {1}:
        return "its weights are more than one matrix"
    summed = range(1, rank) if isinstance(op, Conv) else [rank - 1]
    if any(x.shape[axis] != 1 for x in data.parameters for axis in summed):
        return "its data's scale changes within a sum"
    if (scales := _along(given.scale, k_axes)) is None:
        return "its weights' scale changes within a sum"
    weights = given.levels.astype(np.int16) - given.zero
    if data.scale and largest_sum(weights, k_axes) >= 2**31:
        return "its sums could overflow int32"
    fits_bytes = weights.min() >= -128 and weights.max() < 128
    return data, weights.astype(np.int8 if fits_bytes else np.int16), scales


def _along(array: Array, axes: Axes) -> Array | None:
    """Its first element along the axes, if all the others are the same."""
    first = array[tuple(slice(1 if axis in axes else None) for axis in range(array.ndim))]
    return first if (array == first).all() else None


def _sums(op: Contraction, levels: Value, zero: Value, weights: Value, rewriter: Rewriter) -> Value:
    known = None if (number := number_of(zero)) is None else int(number)
    if not isinstance(op, Conv):
        return rewriter.add(IntegerMatMul(zero=known), levels, weights)
    pads, no_pads = op.pads, ((0, 0),) * len(op.pads)
    if known is None and pads != no_pads:  # zeros between two XORs are the zero point of this run
        padded = rewriter.add(Pad(((0, 0), (0, 0), *pads)), rewriter.add(_XOR, levels, zero))
        levels, pads = rewriter.add(_XOR, padded, zero), no_pads
    conv = IntegerConv(op.strides, pads, op.dilations, op.groups, zero=known)
    return rewriter.add(conv, levels, weights)


def _less_offsets(sums: Value, zero: Value, totals: Value, rewriter: Rewriter) -> Value:
    if zero.constant is None:
        return rewriter.add(Elementwise(Arg(0) - call("i32", Arg(1)) * Arg(2)), sums, zero, totals)
    offsets = _folded(rewriter, _OFFSETS, zero, totals)
    return rewriter.add(CENTRE, sums, offsets)


def _folded(rewriter: Rewriter, op: Elementwise, *inputs: Value) -> Value:
    node = rewriter.node(op, inputs)
    return rewriter.add(constants[0]) if (constants := evaluate_constant(node)) else node.output
