"""What quantising does to a graph: what it rounds, what it loses, and what stays in float."""

from collections.abc import Iterator, Mapping

import numpy as np

from layoutc.ir import Array, Call, DType, Formula, Graph, Node, Value, interpret
from layoutc.ir.control import all_nodes
from layoutc.ir.scalars import SATURATING
from layoutc.ops import Contraction, Elementwise
from layoutc.passes.quantisation.cancel import CancelQuantisation, moved_inputs
from layoutc.passes.quantisation.multiply_integers import is_plain_product, operands_of
from layoutc.passes.quantisation.multiply_signs import has_signs, why_not_binary
from layoutc.passes.quantisation.operands import Quantised, QuantisedWeights, is_quantize

_COMPARISONS = {"equal", "less", "less_equal"}


def rounds_to_levels(node: Node) -> bool:
    formula = _formula_of(node)
    return isinstance(formula, Call) and formula.function in SATURATING


def quantised_values(graph: Graph) -> set[Value]:
    """The integers that stand for real numbers, and so are off by a level where those tie."""
    values: set[Value] = set()
    for node in all_nodes(graph):
        terms = formula.terms if (formula := _formula_of(node)) else ()
        compares = any(isinstance(x, Call) and x.function in _COMPARISONS for x in terms)
        if rounds_to_levels(node) or not (compares or values.isdisjoint(node.inputs)):
            narrow = (x for x in node.outputs if x.type.dtype.kind in "iu")
            values.update(x for x in narrow if x.type.dtype is not DType.i64)
    return values


def rounded_anew(levels: Array, random: np.random.Generator) -> Array:
    """Two roundings of nearly equal numbers differ with a variance of 1/6, unless they clip."""
    limits, steps = np.iinfo(levels.dtype), random.integers(0, 12, levels.shape)
    change = (
        ((steps == 0).astype(int) - (steps == 1)) * (limits.min < levels) * (levels < limits.max)
    )
    return np.asarray((levels + change).astype(levels.dtype))


def greatest_loss(graph: Graph, inputs: Mapping[str, Array]) -> str | None:
    """Names the Quantize that changes its tensor most, by root mean square."""
    nodes = [node for node in graph.nodes if is_quantize(node)]
    wanted = {value for node in nodes for value in (*node.inputs, node.output)}
    arrays: dict[Value, Array] = {x: inputs[name] for name, x in graph.inputs.items()}
    losses: dict[Node, float] = {}

    def measure(node: Node, index: int, array: Array) -> Array:
        if Value(node, index) in wanted:
            arrays[Value(node, index)] = array
        if node in nodes:
            real, scale, zero = (arrays[x].astype(np.float64) for x in node.inputs)
            change = np.square((array - zero) * scale - np.maximum(real, _floor(scale, zero, node)))
            losses[node] = float(np.sqrt(change.sum() / (np.square(real).sum() or 1)))
        return array

    if nodes:
        with np.errstate(all="ignore"):
            interpret(graph, inputs, measure)
    if not (finite := [node for node in losses if np.isfinite(losses[node])]):
        return None
    worst = max(finite, key=losses.__getitem__)
    layers = ", ".join(map(repr, worst.inputs[0].node.sources or worst.sources)) or "an input"
    return f"Quantising loses most at {layers}, whose result it changes by {losses[worst]:.1%}."


def float_reasons(graph: Graph) -> dict[str, str]:
    """By layer, why one that reads quantised tensors or signs has no kernel for them."""
    nodes = all_nodes(CancelQuantisation()(graph))
    return {layer: reason for x in nodes for reason in _why_float(x) for layer in x.sources}


def _why_float(node: Node) -> Iterator[str]:
    is_quantised = any(Quantised.behind(x) or QuantisedWeights.behind(x) for x in node.inputs)
    if is_plain_product(node):
        if is_quantised and isinstance(reason := operands_of(node), str):
            yield f"it has no integer kernel, since {reason}"
        elif has_signs(node) and (why := why_not_binary(node)):
            yield f"it reads signs but is not binary, since {why}"
    elif is_quantised and not (isinstance(node.op, Elementwise) or moved_inputs(node)):
        yield "it has no integer kernel, and runs in float"


def _floor(scale: Array, zero: Array, node: Node) -> Array:
    """A range that starts at 0 stands for a ReLU, and what that cuts off is not lost."""
    lowest, _ = node.output.type.dtype.limits
    return np.where(zero == lowest, 0 * scale, -np.inf)


def _formula_of(node: Node) -> Formula | None:
    if isinstance(node.op, Contraction):
        return node.op.epilogue
    return node.op.formula if isinstance(node.op, Elementwise) else None
