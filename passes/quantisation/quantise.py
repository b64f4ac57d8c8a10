import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Arg, Builder, DType, Graph, Node, Value
from layoutc.ops import Conv, Elementwise, MatMul
from layoutc.ops.quantisation import DEQUANTIZE, QUANTIZE
from layoutc.passes.quantisation.narrow_weights import symmetric_levels

Parameters = tuple[float, int]  # the scale and zero point of uint8 data


@dataclass(frozen=True)
class Quantise:
    """Put Quantize and Dequantize before the products that `parameters` has, by `layer_key`.

    All who read a conv's data then read it quantised, so that it need never be stored in float,
    but for the caller and the products that stay in float.
    """

    parameters: Mapping[str, Parameters]

    def __call__(self, graph: Graph) -> Graph:
        chosen = {
            node: self.parameters[key]
            for node in graph.nodes
            if can_quantise(node) and (key := layer_key(node)) in self.parameters
        }
        by_data = {node.inputs[0]: own for node, own in chosen.items()}
        shared = {node.inputs[0] for node in chosen if isinstance(node.op, Conv)}
        builder, rounded = Builder(), dict[Value, Value]()

        def rebuilt(node: Node, inputs: list[Value]) -> Node:
            if node in chosen:
                weights = quantised_weights(builder, node)
                return with_operands(builder, node, rounded[node.inputs[0]], weights, inputs[2:])
            if not isinstance(node.op, Conv | MatMul):
                pairs = zip(node.inputs, inputs, strict=True)
                inputs = [rounded[old] if old in shared else new for old, new in pairs]
            return builder.node(node.op, inputs)

        def after(old: Value, new: Value) -> None:
            if old in by_data:
                (scale, zero), ones = by_data[old], (1,) * old.type.rank
                constants = np.full(ones, scale, np.float32), np.full(ones, zero, np.uint8)
                rounded[old] = round_trip(builder, new, *(builder.constant(x) for x in constants))

        return rebuild(builder, graph, rebuilt, after) if chosen else graph


def can_quantise(node: Node) -> bool:
    """Whether it is a float32 product with one constant, finite set of weights."""
    if node.algorithm or type(node.op) not in (Conv, MatMul) or len(node.types) > 1:
        return False
    weights = node.inputs[1].constant
    if weights is None or not weights.size or node.types[0].dtype is not DType.f32:
        return False
    is_one_set = isinstance(node.op, Conv) or set(weights.shape[:-2]) <= {1}
    return is_one_set and bool(np.isfinite(weights).all())


def layer_key(node: Node) -> str:
    """What a product is known by at every batch size."""
    weights = np.ascontiguousarray(node.inputs[1].constant)
    return f"{node.sources} {hashlib.sha256(weights.data).hexdigest()}"


def round_trip(builder: Builder, data: Value, scale: Value, zero: Value) -> Value:
    return builder.add(DEQUANTIZE, builder.add(QUANTIZE[DType.u8], data, scale, zero), scale, zero)


def quantised_weights(builder: Builder, node: Node) -> Value:
    weights = node.inputs[1].constant
    assert isinstance(node.op, Conv | MatMul) and weights is not None
    levels, scale = symmetric_levels(weights, node.op.k_axes(weights.ndim))
    parts = levels, scale, np.zeros(scale.shape, np.int8)
    return builder.add(DEQUANTIZE, *map(builder.constant, parts))


def with_operands(
    builder: Builder, node: Node, data: Value, weights: Value, extras: list[Value]
) -> Node:
    """The product of others, with its epilogue as a node of its own."""
    op = node.op
    assert isinstance(op, Conv | MatMul)
    product = builder.node(replace(op, epilogue=Arg(0)), [data, weights])
    if op.epilogue == Arg(0):
        return product
    return builder.node(Elementwise(op.epilogue), [product.output, *extras])


def rebuild(
    builder: Builder,
    graph: Graph,
    rebuilt: Callable[[Node, list[Value]], Node],
    after: Callable[[Value, Value], None],
) -> Graph:
    """Node by node, from each one's new inputs. `after` sees each old result with its new one."""
    new: dict[Value, Value] = {}
    for node in graph.nodes:
        builder.sources = node.sources
        results = rebuilt(node, [new[value] for value in node.inputs]).outputs
        for old, result in zip(node.outputs, results, strict=True):
            new[old] = result
            after(old, result)
    return builder.finish({name: new[value] for name, value in graph.outputs.items()})
