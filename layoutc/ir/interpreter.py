"""The reference interpreter: NumPy, in float64, blind to layouts and algorithms."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from layoutc.ir.binding import bound, solved, symbols_in
from layoutc.ir.control import Control, by_position, in_order
from layoutc.ir.formula import widened
from layoutc.ir.graph import Graph, Node
from layoutc.ir.op import Constant
from layoutc.ir.sizes import RUN, Symbol
from layoutc.ir.types import Array, TensorType, require, unrepeated

Alter = Callable[[Node, int, Array], Array]


def interpret(
    graph: Graph, inputs: Mapping[str, Array], alter: Alter | None = None
) -> dict[str, Array]:
    """`alter` may change each result of each node, as rounding would."""
    for name in graph.inputs:
        require(name in inputs, f"no value was given for input {name!r}")
    results = run_nodes(graph, inputs, first_sizes(graph, inputs), alter)
    return {name: widened(array) for name, array in results.items()}


def first_sizes(graph: Graph, inputs: Mapping[str, Array]) -> dict[Symbol, int]:
    """Those that are known as the first run starts."""
    shapes = {name: array.shape for name, array in inputs.items()}
    sizes = solved(shapes, {name: value.shape for name, value in graph.inputs.items()})
    return sizes | {RUN: 0} if RUN in symbols_in(graph) else sizes


def run_nodes(
    graph: Graph, inputs: Mapping[str, Array], sizes: dict[Symbol, int], alter: Alter | None = None
) -> dict[str, Array]:
    """`sizes` has the symbols that are known so far, and gains those that the nodes define."""
    values = {value: inputs[name] for name, value in graph.inputs.items()}
    kept = set(graph.outputs.values())
    for node in graph.nodes:
        if node.outputs[0] in values:
            continue
        results = results_of(node, [values[value] for value in node.inputs], sizes, alter)
        if alter:
            results = tuple(alter(node, at, result) for at, result in enumerate(results))
        values.update(zip(node.outputs, results, strict=True))
        for value in set(node.inputs) - kept:
            if graph.readers[value][-1] is node:
                del values[value]
    return {name: values[value] for name, value in graph.outputs.items()}


def run_body(
    body: Graph, inputs: Sequence[Array], sizes: dict[Symbol, int], alter: Alter | None = None
) -> list[Array]:
    return in_order(run_nodes(body, by_position(inputs), sizes, alter))


def results_of(
    node: Node, inputs: list[Array], sizes: dict[Symbol, int], alter: Alter | None
) -> tuple[Array, ...]:
    op, input_types, types = node.op, node.input_types, node.types
    if isinstance(op, Control):
        return op.drive(inputs, sizes, partial(run_body, alter=alter))
    if sizes:
        known = {symbol: size for symbol, size in sizes.items() if symbol not in op.defines}
        op, input_types, types = bound((op, input_types, types), known)
        if not op.is_kept and all(type.size == 0 for type in types):
            return tuple(np.empty(type.shape, type.dtype.numpy) for type in types)
    return op.run(inputs, input_types, sizes)


def evaluate_constant(node: Node) -> list[Constant] | None:
    """A node's results, rounded to their types, if all that it reads is constant."""
    arrays = [array for value in node.inputs if (array := value.constant) is not None]
    if not node.needs_kernel or len(arrays) < len(node.inputs) or symbols_in(node):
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
