"""Weights that are stored in few bits, for products that stay in float32."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from layoutc.ir import Array, Axes, DType, Node, Value
from layoutc.ops import Conv, MatMul, NarrowMatMul
from layoutc.ops.narrow_weights import QuantisedConstant
from layoutc.passes.quantisation.operands import QuantisedWeights
from layoutc.passes.rewriter import Replacement, Rewriter, Rule

StoredWeights = Literal["fp32", "fp16", "int8", "int4"]
_INT4_BLOCK = 32
_SMALLEST_HALF_PEAK = 2.0**-12  # below it, the largest weights are too near the subnormals


@dataclass(frozen=True)
class KeepWeightLevels(Rule):
    """Fold the Dequantize of a float product's weights into a constant that keeps its levels."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not _is_float_product(node) or not (own := QuantisedWeights.behind(node.inputs[1])):
            return None
        return _with_weights(
            node, rewriter.add(_constant(own.levels, own.scale, own.zero)), rewriter
        )


@dataclass(frozen=True)
class RoundWeights(Rule):
    """Round the weights of float products to what is `stored`, unless they are quantised already.

    8 bits have a scale for each filter. 4 bits have a scale and a zero point for each 32 weights of
    a dense layer's column; convs, whose filters are short, keep 8.
    """

    stored: StoredWeights

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        weights = node.inputs[1].constant if _is_float_product(node) else None
        if weights is None or isinstance(node.inputs[1].node.op, QuantisedConstant):
            return None
        assert isinstance(node.op, Conv | MatMul)
        peak = np.abs(weights).max(initial=0)
        if self.stored == "fp16":
            is_held = _SMALLEST_HALF_PEAK <= peak <= np.finfo(np.float16).max
            if not is_held or fits_float16(weights):
                return None
            rounded = rewriter.constant(weights.astype(np.float16), DType.f32)
        elif not 0 < peak < np.inf:
            return None
        elif (
            self.stored == "int4"
            and type(node.op) is MatMul
            and weights.shape[-2] % _INT4_BLOCK == 0
        ):
            rounded = rewriter.add(_by_blocks(weights))
        else:
            levels, scale = symmetric_levels(weights, node.op.k_axes(weights.ndim))
            rounded = rewriter.add(_constant(levels, scale, np.zeros_like(scale)))
        return _with_weights(node, rounded, rewriter)


@dataclass(frozen=True)
class MultiplyNarrowWeights(Rule):
    """Have dense layers read the levels of their quantised weights."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not (_is_float_product(node) and type(node.op) is MatMul):
            return None
        data, weights, *extras = node.inputs
        own = weights.node.op
        if not isinstance(own, QuantisedConstant) or set(weights.shape[:-2]) - {1}:
            return None
        least = int(own.levels.min())
        levels = own.levels.astype(np.int16) - least
        scale, zero = (np.broadcast_to(x, weights.shape) for x in (own.scale, own.zero))
        size = _block_size(scale, zero)
        if size % 4:
            return None
        scale, zero = (x[..., ::size, :].astype(np.float64) for x in (scale, zero))
        parameters = (rewriter.constant(x, DType.f32) for x in (scale, (least - zero) * scale))
        op = NarrowMatMul(
            4 if levels.max() < 16 and size % 8 == 0 else 8, epilogue=node.op.epilogue
        )
        return rewriter.add(op, data, rewriter.constant(levels, DType.u8), *extras, *parameters)


def symmetric_levels(weights: Array, k_axes: Axes) -> tuple[Array, Array]:
    """int8 from -127 to 127, and a scale for each filter."""
    scale = (np.abs(weights).max(k_axes, keepdims=True) / 127).astype(np.float32)
    scale[scale < np.finfo(np.float32).smallest_normal] = 1
    return np.rint(weights / scale).astype(np.int8), scale


def fits_float16(weights: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool((weights.astype(np.float16) == weights).all())


def _by_blocks(weights: Array) -> QuantisedConstant:
    *outer, k, n = weights.shape
    blocks = weights.reshape(*outer, k // _INT4_BLOCK, _INT4_BLOCK, n)
    low, high = (pick(blocks, axis=-2, keepdims=True, initial=0) for pick in (np.min, np.max))
    scale = np.maximum(high / 15 - low / 15, np.finfo(np.float32).smallest_normal)
    zero = np.rint(-low / scale)
    levels = np.clip(np.rint(blocks / scale) + zero, 0, 15).astype(np.uint8)
    parts = (np.broadcast_to(x, blocks.shape).reshape(weights.shape) for x in (levels, scale, zero))
    return _constant(*parts)


def _block_size(*parameters: Array) -> int:
    """The most rows in step with which the parameters stay the same."""
    k = parameters[0].shape[-2]
    changes = [(x[..., 1:, :] != x[..., :-1, :]).any(-1).reshape(-1) for x in parameters]
    return int(np.gcd.reduce([k, *(np.flatnonzero(np.any(changes, axis=0)) + 1)]))


def _constant(levels: Array, scale: Array, zero: Array) -> QuantisedConstant:
    real = (levels.astype(np.float32) - zero.astype(np.float32)) * scale
    return QuantisedConstant(real.astype(np.float32), levels, scale, zero)


def _is_float_product(node: Node) -> bool:
    if node.algorithm or type(node.op) not in (Conv, MatMul) or getattr(node.op, "mixed", False):
        return False
    return node.input_types[1].dtype is DType.f32 and node.input_types[1].size != 0


def _with_weights(node: Node, weights: Value, rewriter: Rewriter) -> Replacement:
    return rewriter.node(node.op, [node.inputs[0], weights, *node.inputs[2:]]).outputs
