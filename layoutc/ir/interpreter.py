"""The reference interpreter: NumPy, in float64, blind to layouts and algorithms."""

from collections.abc import Callable, Mapping

import numpy as np

from layoutc.ir.formula import widened
from layoutc.ir.graph import Graph, Node
from layoutc.ir.op import Constant
from layoutc.ir.types import Array, TensorType, require, unrepeated


def interpret(
    graph: Graph,
    inputs: Mapping[str, Array],
    alter: Callable[[Node, int, Array], Array] | None = None,
) -> dict[str, Array]:
    """`alter` may change each result of each node, as rounding would."""
    values = {}
    for name, value in graph.inputs.items():
        require(name in inputs, f"no value was given for input {name!r}")
        shape = inputs[name].shape
        require(shape == value.shape, f"input {name!r} has shape {shape}, not {value.shape}")
        values[value] = inputs[name]

    kept = set(graph.outputs.values())
    for node in graph.nodes:
        if node.outputs[0] in values:
            continue
        results = node.op.evaluate([values[value] for value in node.inputs], node.input_types)
        if alter:
            results = tuple(alter(node, at, result) for at, result in enumerate(results))
        values.update(zip(node.outputs, results, strict=True))
        for value in set(node.inputs) - kept:
            if graph.readers[value][-1] is node:
                del values[value]
    return {name: widened(values[value]) for name, value in graph.outputs.items()}


def evaluate_constant(node: Node) -> list[Constant] | None:
    """A node's results, rounded to their types, if all that it reads is constant."""
    arrays = [array for value in node.inputs if (array := value.constant) is not None]
    if not arrays or len(arrays) < len(node.inputs):
        return None
    with np.errstate(all="ignore"):
        results = node.op.evaluate(arrays, node.input_types)
        return [
            Constant(_rounded(np.asarray(result), type))
            for result, type in zip(results, node.types, strict=True)
        ]


def _rounded(array: Array, type: TensorType) -> Array:
    """A broadcast stays a view, as a grid expanded to a large batch would take gigabytes."""
    return np.broadcast_to(unrepeated(array).astype(type.dtype.numpy, copy=False), array.shape)
