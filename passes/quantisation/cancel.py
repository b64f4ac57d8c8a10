from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import DType, Node, Op, Value
from layoutc.ops import Concat, Dimshuffle, Gather, Pad, Pool, Reshape, Slice
from layoutc.ops.quantisation import DEQUANTIZE, QUANTIZE, TO_SIGNED
from layoutc.passes.quantisation.operands import is_quantize, number_of
from layoutc.passes.rewriter import Replacement, Rewriter, Rule

_ORDINARY_SCALES = 2.0**-100, 2.0**100  # with which no level underflows or overflows

Parameters = tuple[float, int, DType]  # the one scale, zero point and dtype of a tensor


@dataclass(frozen=True)
class CancelQuantisation(Rule):
    """Move Dequantize toward the outputs and Quantize toward the inputs, until they cancel.

    They pass ops that only move or pick elements, which then work on integers. int8 between them
    becomes uint8, so that kernels meet one kind of data.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if node.algorithm or not node.inputs:
            return None
        if is_quantize(node):
            return _unsigned(node, rewriter) or _hoisted(node, rewriter)
        if node.op == DEQUANTIZE:
            return _reading_unsigned(node, rewriter)
        return _sunk(node, rewriter)


def _unsigned(node: Node, rewriter: Rewriter) -> Value | None:
    data, scale, zero = node.inputs
    if node.output.type.dtype is not DType.i8 or zero.constant is None:
        return None
    levels = rewriter.node(QUANTIZE[DType.u8], [data, scale, _plus_128(zero, rewriter)])
    return rewriter.add(TO_SIGNED, _hoisted(levels, rewriter) or levels.output)


def _reading_unsigned(node: Node, rewriter: Rewriter) -> Value | None:
    levels, scale, zero = node.inputs
    if levels.node.op != TO_SIGNED or zero.constant is None:
        return None
    return rewriter.add(DEQUANTIZE, *levels.node.inputs, scale, _plus_128(zero, rewriter))


def _plus_128(zero: Value, rewriter: Rewriter) -> Value:
    return rewriter.constant(np.asarray(zero.constant, np.int16) + 128, DType.u8)


def _sunk(node: Node, rewriter: Rewriter) -> Value | None:
    moved = moved_inputs(node)
    if not moved or any(value.node.op != DEQUANTIZE for value in moved):
        return None
    first, *others = (_parameters(value.node) for value in moved)
    if not first or any(other != first for other in others):
        return None
    levels = [value.node.inputs[0] for value in moved]
    if all(x.constant is not None for x in levels) and not isinstance(node.op, Gather):
        return None  # the readers of weights see through this
    return _apply(DEQUANTIZE, _move(node, levels, first, rewriter), first, rewriter)


def _hoisted(node: Node, rewriter: Rewriter) -> Value | None:
    """What a Quantize gives, if it can stand earlier or not at all."""
    data, parameters = node.inputs[0], _parameters(node)
    if not parameters:
        return None
    if data.node.op == DEQUANTIZE and _parameters(data.node) == parameters:
        return data.node.inputs[0]
    moved = moved_inputs(data.node)
    is_picking = isinstance(data.node.op, Gather | Slice)  # which may leave most unread
    if not moved or is_picking or not rewriter.has_one_reader(data):
        return None
    earlier = [_apply(node.op, value, parameters, rewriter) for value in moved]
    levels = [_hoisted(value.node, rewriter) or value for value in earlier]
    rewriter.credit(data.node)
    return _move(data.node, levels, parameters, rewriter)


def moved_inputs(node: Node) -> tuple[Value, ...]:
    """Those whose elements the result is made of, if no arithmetic comes between."""
    op = node.op
    is_max_pool = type(op) is Pool and op.kind == "max"
    is_zero_pad = isinstance(op, Pad) and op.value == 0
    if is_max_pool or is_zero_pad or isinstance(op, Dimshuffle | Gather | Reshape | Slice):
        return node.inputs[:1]
    return node.inputs if isinstance(op, Concat) else ()


def _move(node: Node, levels: list[Value], parameters: Parameters, rewriter: Rewriter) -> Value:
    _, zero, _ = parameters
    op = replace(node.op, value=zero) if isinstance(node.op, Pad) else node.op
    return rewriter.add(op, *levels, *node.inputs[len(levels) :])


def _parameters(node: Node) -> Parameters | None:
    """Of a Quantize or a Dequantize, if they are constants for the whole tensor."""
    scale, zero = map(number_of, node.inputs[1:])
    low, high = _ORDINARY_SCALES
    if scale is None or zero is None or not low < scale < high:
        return None
    return scale, int(zero), node.inputs[2].type.dtype


def _apply(op: Op, data: Value, parameters: Parameters, rewriter: Rewriter) -> Value:
    (scale, zero, dtype), ones = parameters, (1,) * data.type.rank
    constants = np.full(ones, scale, np.float32), np.full(ones, zero, dtype.numpy)
    return rewriter.add(op, data, *map(rewriter.constant, constants))
