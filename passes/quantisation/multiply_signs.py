from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Arg, Array, DType, Formula, Node, Value, call
from layoutc.ops import Conv, Elementwise, IntegerConv, IntegerMatMul, MatMul, Pad
from layoutc.ops.quantisation import DEQUANTIZE
from layoutc.passes.quantisation.affine import Affine
from layoutc.passes.quantisation.cancel import moved_inputs
from layoutc.passes.quantisation.multiply_integers import is_plain_product
from layoutc.passes.quantisation.operands import number_of
from layoutc.passes.rewriter import Replacement, Rewriter, Rule

_SIGN = Elementwise(
    call("select", call("less", 0, Arg(0)), 1, call("select", call("less", Arg(0), 0), -1, Arg(0)))
)
_WHERE = Elementwise(call("select", Arg(0), Arg(1), Arg(2)))
_SIGNS = -1, 0, 1
_DEEPEST = 16  # moves between a sign and its product
_LARGEST_SUM = 2**30


@dataclass(frozen=True)
class MultiplySigns(Rule):
    """Make a product of signs with weights of ±1, times a scale for each filter, a binary one.

    Where the signs are of such a product after a batchnorm, they are its sums against thresholds.
    The sign of NaN counts as 0.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not is_plain_product(node) or not has_signs(node) or why_not_binary(node):
            return None
        op, weights = node.op, node.inputs[1].constant
        assert isinstance(op, Conv | MatMul) and weights is not None
        rank, binary = weights.ndim, IntegerMatMul(binary=True)
        scale = np.abs(weights).max(op.k_axes(rank), keepdims=True).swapaxes(*op.channel_axes(rank))
        data, signs = _as_int8(node.inputs[0], rewriter), np.where(weights < 0, -1, 1)
        sums = rewriter.add(
            IntegerConv(op.strides, op.pads, op.dilations, binary=True)
            if type(op) is Conv
            else binary,
            data,
            rewriter.constant(signs, DType.i8),
        )
        zero = rewriter.constant(np.zeros((1,) * rank, np.int32))
        return rewriter.add(DEQUANTIZE, sums, rewriter.constant(scale), zero)


def has_signs(product: Node) -> bool:
    """Whether its data is all -1, 0 and 1."""
    return product.inputs[0].type.dtype is DType.f32 and _are_signs(product.inputs[0], _DEEPEST)


def why_not_binary(product: Node) -> str | None:
    op, weights = product.op, product.inputs[1].constant
    assert isinstance(op, Conv | MatMul)
    if weights is None or not weights.size:
        return "its weights are not a constant"
    if op.groups > 1 if isinstance(op, Conv) else set(weights.shape[:-2]) - {1}:
        return "it has groups, or several matrices of weights"
    magnitudes = np.abs(weights)
    scales = magnitudes.max(op.k_axes(weights.ndim), keepdims=True)
    if not (np.isfinite(scales).all() and (magnitudes == scales).all()):
        return "the weights of a filter are not all plus or minus one number"
    return None


def _are_signs(value: Value, depth: int) -> bool:
    node = value.node
    if node.op == _SIGN:
        return True
    if node.op == _WHERE:
        is_whole = node.inputs[0].shape == value.shape
        return is_whole and all(number_of(x) in _SIGNS for x in node.inputs[1:])
    moved = _moved(node)
    return bool(moved and depth) and all(_are_signs(x, depth - 1) for x in moved)


def _moved(node: Node) -> tuple[Value, ...]:
    is_padding = isinstance(node.op, Pad) and node.op.value in _SIGNS
    return node.inputs if is_padding else moved_inputs(node)


def _as_int8(value: Value, rewriter: Rewriter) -> Value:
    node = value.node
    if node.op == _WHERE:
        yes, no = (int(number_of(x) or 0) for x in node.inputs[1:])
        return rewriter.add(
            Elementwise(call("i8", call("select", Arg(0), yes, no))), node.inputs[0]
        )
    if node.op == _SIGN:
        (real,) = node.inputs
        return _thresholded(real, rewriter) or rewriter.add(Elementwise(_sign(Arg(0), 0, 0)), real)
    moved = [_as_int8(x, rewriter) for x in _moved(node)]
    op = replace(node.op, value=int(node.op.value)) if isinstance(node.op, Pad) else node.op
    return rewriter.add(op, *moved, *node.inputs[len(moved) :])


def _thresholded(real: Value, rewriter: Rewriter) -> Value | None:
    line = Affine.of(real, rewriter.has_one_reader)
    if not line or len(line.factors) != 1 or line.is_clamped or not line.is_finite:
        return None
    ((sums, slope),) = line.factors.items()
    if sums.type != replace(real.type, dtype=DType.i32):
        return None
    # Where the slope is 0, so is what is compared, and the offset's sign alone decides.
    root = -line.offset / np.where(slope == 0, 1, np.abs(slope))
    root = np.clip(root, -_LARGEST_SUM, _LARGEST_SUM)

    def constant(array: Array) -> Value:
        return rewriter.constant(
            array.reshape((1,) * (real.type.rank - array.ndim) + array.shape), DType.i32
        )

    bounds = map(constant, (np.sign(slope), np.ceil(root), np.floor(root)))
    return rewriter.add(Elementwise(_sign(Arg(0) * Arg(1), Arg(2), Arg(3))), sums, *bounds)


def _sign(x: Formula, low: Formula | int, high: Formula | int) -> Formula:
    """-1 below `low`, 1 above `high`, and else 0."""
    return call("i8", call("i32", call("less", high, x)) - call("i32", call("less", x, low)))
