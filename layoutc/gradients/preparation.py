"""Rewrites that keep a graph's results, and make its gradients cheaper."""

import math
from dataclasses import astuple

from layoutc.ir import Arg, Graph, Node, Value, call
from layoutc.ops import Elementwise, MatMul, Pool, PoolWithPlaces, Reduce, Reshape
from layoutc.passes import ShareCommonSubexpressions
from layoutc.passes.rewriter import Replacement, Rewriter, rule

_RELUS = [Elementwise(call("max", Arg(0), zero)) for zero in (0, 0.0)]
_BATCHNORM = Elementwise((Arg(0) - Arg(1)) * Arg(2) + Arg(3))
_SCALE = Elementwise(Arg(0) * Arg(1) + Arg(2))


@rule
def join_scales(node: Node, rewriter: Rewriter) -> Replacement:
    """With Caffe's Scale inside its BatchNorm, the tensor between them need not be kept."""
    if node.op != _SCALE:
        return None
    normalised, scale, shift = node.inputs
    if normalised.node.op != _BATCHNORM or not rewriter.has_one_reader(normalised):
        return None
    data, mean, factor, bias = normalised.node.inputs
    if not factor.shape == bias.shape == scale.shape == shift.shape:
        return None
    rewriter.credit(normalised.node)
    joined = rewriter.add(Elementwise(Arg(0) * Arg(1)), factor, scale)
    return rewriter.add(_BATCHNORM, data, mean, joined, rewriter.add(_SCALE, bias, scale, shift))


@rule
def keep_places(node: Node, rewriter: Rewriter) -> Replacement:
    """A maximum notes where it came from. A ReLU moves after it, so its input need not be kept."""
    match node.op:
        case Pool(kind="max") if not isinstance(node.op, PoolWithPlaces):
            pool = PoolWithPlaces(*astuple(node.op))
        case Reduce(axes, "max") if node.types[0].dtype.is_float and node.inputs[0].type.rank > 3:
            sizes = tuple(n if a in axes else 1 for a, n in enumerate(node.inputs[0].shape))
            unpadded = ((0, 0),) * len(sizes)
            pool = PoolWithPlaces("max", sizes, sizes, (1,) * len(sizes), unpadded, unpadded)
        case _:
            return None
    (data,) = node.inputs

    def pooled(value: Value) -> Value:
        return rewriter.node(pool, [value]).outputs[0]

    # A window that lies wholly in the padding gives -inf, which a later ReLU would change.
    is_covered = all(max(x.pads) < x.size and x.dilation == 1 for x in pool.windows)
    if data.node.op in _RELUS and is_covered and rewriter.has_one_reader(data):
        rewriter.credit(data.node)
        return rewriter.add(data.node.op, pooled(*data.node.inputs))
    return pooled(data)


@rule
def flatten_rows(node: Node, rewriter: Rewriter) -> Replacement:
    """A batch of matrices times one is one product, and so is the gradient of that one."""
    if node.op != MatMul() or node.output.type.rank == 2:
        return None
    data, weights = node.inputs
    if math.prod(weights.shape[:-2]) != 1:
        return None
    rows = rewriter.add(Reshape((math.prod(data.shape[:-1]), data.shape[-1])), data)
    product = rewriter.add(MatMul(), rows, rewriter.add(Reshape(weights.shape[-2:]), weights))
    return rewriter.add(Reshape(node.output.shape), product)


def prepared(graph: Graph) -> Graph:
    """With moves of weights shared, all their gradients meet before they are moved back."""
    return ShareCommonSubexpressions()(flatten_rows(keep_places(join_scales(graph))))
