from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Algorithm, Array, Constant, Layout, Node, Value, evaluate_constant
from layoutc.ops import Conv, Dimshuffle, MatMul, WinogradWeights
from layoutc.ops.narrow_weights import LoadedConstant, QuantisedConstant
from layoutc.ops.quantisation import DEQUANTIZE
from layoutc.passes.quantisation.narrow_weights import fits_float16
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class MakeAtLoad(Rule):
    """In a selected graph, store weights in their fewest bytes.

    Winograd's are transformed as the library loads, and a conv's levels are widened then. Those
    that float16 holds exactly are stored in it, and widened as they are read.
    """

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if isinstance(node.op, Dimshuffle) and node.op.is_identity:
            source = node.inputs[0].node  # a constant takes any layout, and keeps its levels
            if isinstance(source.op, Constant):
                return rewriter.append(replace(source, types=node.types)).output
        if isinstance(node.op, WinogradWeights) and (folded := evaluate_constant(node)):
            recipe = replace(node, inputs=(_compact(node.inputs[0], rewriter),))
            return _loaded(folded[0].array, recipe, rewriter)
        if isinstance(node.op, Conv | MatMul):
            data, weights, *extras = node.inputs
            if (compact := _compact(weights, rewriter)) != weights:
                return rewriter.append(replace(node, inputs=(data, compact, *extras))).outputs
        return None


def _compact(weights: Value, rewriter: Rewriter) -> Value:
    own, type = weights.node.op, weights.type
    if not isinstance(own, Constant) or isinstance(own, LoadedConstant) or type.layout.storage:
        return weights
    if isinstance(own, QuantisedConstant):
        parameters = (_distinct(np.broadcast_to(x, type.shape)) for x in (own.scale, own.zero))
        inputs = (
            _constant(own.levels, type.layout, rewriter),
            *(rewriter.constant(x.astype(np.float32)) for x in parameters),
        )
        if sum(x.type.nbytes for x in inputs) < type.nbytes:
            recipe = Node(
                DEQUANTIZE, inputs, (type,), weights.node.sources, Algorithm("elementwise")
            )
            return _loaded(own.array, recipe, rewriter)
    if own.array.dtype == np.float32 and fits_float16(own.array):
        return _constant(own.array, type.layout.stored_as("f16"), rewriter)
    return weights


def _distinct(array: Array) -> Array:
    """With size 1 along each axis where nothing changes."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array


def _constant(array: Array, layout: Layout, rewriter: Rewriter) -> Value:
    (type,) = (op := Constant(array)).infer(())
    return rewriter.append(Node(op, (), (type.with_layout(layout),), rewriter.sources)).output


def _loaded(array: Array, recipe: Node, rewriter: Rewriter) -> Value:
    return rewriter.append(
        Node(LoadedConstant(array, recipe), (), recipe.types, recipe.sources)
    ).output
