"""Finding a layer norm or an RMS norm, however an exporter has spelt it."""

from collections.abc import Iterator

from layoutc.ir import Arg, DType, Formula, Graph, Node, Value
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Elementwise, Moments, Normalisation, Reduce
from layoutc.passes.selection import Match

_MOST_NODES = 12
_LARGEST_FORMULA = 256


def match_normalisation(node: Node, graph: Graph) -> Iterator[Match]:
    """A formula, with the means along one axis and the other formulas that serve it alone."""
    if not isinstance(node.op, Elementwise):
        return
    for axis, length in enumerate(node.output.shape):
        if is_fixed(length) and length > 1:
            group = _group(node, graph, axis)
            if any(not isinstance(member.op, Elementwise) for member in group):
                yield from _fused(tuple(x for x in graph.nodes if x in group), axis)


def _group(last: Node, graph: Graph, axis: int) -> set[Node]:
    group, returned = [last], set(graph.outputs.values())
    for member in group:
        for node in (value.node for value in member.inputs):
            readers = {reader for value in node.outputs for reader in graph.readers[value]}
            is_inner = readers.issubset(group) and returned.isdisjoint(node.outputs)
            fits = isinstance(node.op, Elementwise) or _is_mean(node, graph, last.output, axis)
            if is_inner and fits and node not in group and len(group) < _MOST_NODES:
                group.append(node)
    return set(group)


def _is_mean(node: Node, graph: Graph, result: Value, axis: int) -> bool:
    if node.op not in (Reduce((axis,), "mean"), Moments((axis,))):
        return False
    (data,) = node.input_types
    is_read = all(graph.readers[value] for value in node.outputs)
    return is_read and data.dtype is DType.f32 and data.shape == result.shape


def _fused(nodes: tuple[Node, ...], axis: int) -> Iterator[Match]:
    inputs = tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x.node not in nodes))
    formulas: dict[Value, Formula] = {value: Arg(at) for at, value in enumerate(inputs)}
    terms: list[Formula] = []

    def mean(term: Formula) -> Formula:
        terms.append(term)
        return Arg(len(inputs) + len(terms) - 1)

    for node in nodes:
        operands = [formulas[value] for value in node.inputs]
        if isinstance(node.op, Elementwise):
            results = [node.op.formula.substitute(operands)]
        elif isinstance(node.op, Moments):
            # What is left corrects the first mean, so that equal values have no deviation.
            rough = mean(operands[0])
            centre = rough + mean(operands[0] - rough)
            results = [centre, mean((operands[0] - centre) * (operands[0] - centre))]
        else:
            results = [mean(operands[0])]
        if any(formula.size > _LARGEST_FORMULA for formula in results):
            return
        formulas.update(zip(node.outputs, results, strict=True))
    (result,) = nodes[-1].outputs
    yield Match(nodes, Normalisation(axis, tuple(terms), formulas[result]), inputs, (result,))
