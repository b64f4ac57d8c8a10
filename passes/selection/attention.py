"""Finding attention in a graph: a product, formulas, a softmax and another product.

Grouped queries put reshapes around the softmax, since the heads that share keys are the rows of one
product. Masks then become views, so that the op has one shape of scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.ir import Arg, DType, Formula, Graph, Node, Op, Shape, Value, call
from layoutc.ops import (
    Attention,
    Dimshuffle,
    Elementwise,
    MatMul,
    PrefixMatMul,
    Reshape,
    Slice,
    Softmax,
)
from layoutc.ops.strided import StridedView
from layoutc.passes.rewriter import can_stand_for
from layoutc.passes.selection.match import Match

# What PyTorch's exporters put after a softmax, for rows in which every key is masked.
_ZERO_FOR_NAN = [call("select", call("isnan", Arg(0)), zero, Arg(0)) for zero in (0, 0.0)]


@dataclass(frozen=True)
class _ViewedValue:
    """A view of a value, and the nodes that it stands for."""

    source: Value
    view: StridedView
    nodes: tuple[Node, ...] = ()


def attention_at(node: Node, graph: Graph, *, takes_views: bool = False) -> Match | None:
    """The attention whose second product this is.

    If it `takes_views`, it also covers the slices, reshapes, dimshuffles and casts that lead to the
    queries, keys and values, and so reads them straight out of a fused projection.
    """
    second = node.op
    if not isinstance(second, MatMul) or len(node.inputs) > 2 or not second.epilogue.arguments:
        return None
    dtypes = second.dtypes(node.inputs[0].type)
    roundings = [call(str(dtypes.operand), Arg(0))] if second.mixed else []
    casts: list[Op] = [Elementwise(formula) for formula in roundings]
    guards: list[Op] = [
        Elementwise(x.substitute([y])) for x in (Arg(0), *roundings) for y in _ZERO_FOR_NAN
    ]

    weights, after = node.inputs[0], []
    while _keeps_rows(weights.node) or weights.node.op in (*casts, *guards):
        after.append(weights.node)
        weights = weights.node.inputs[0]
    softmax = weights.node
    if softmax.op != Softmax((weights.type.rank - 1,)) or weights.type.dtype is not DType.f32:
        return None
    if not (before := _path_to_scores(softmax.inputs[0])):
        return None
    scores, first = before[0], before[0].op
    assert isinstance(first, MatMul)
    is_reshaped = any(map(_keeps_rows, (*before, *after)))
    if (is_reshaped and scores.output.shape != node.inputs[0].shape) or not (
        first.mixed == second.mixed and first.dtypes(scores.inputs[0].type) == dtypes
    ):
        return None
    if not (masking := _masking(before)):
        return None

    def operand(product: Node, position: int) -> _ViewedValue:
        value, corner = product.inputs[position], _corner(product) if position else []
        path = _movers(value, graph, casts) if takes_views else []
        return _longest_view(value, path, corner)

    epilogue, masks = masking
    operands = [operand(scores, 0), operand(scores, 1), operand(node, 1), *masks]
    covered = {*before, softmax, *after, node, *(x for own in operands for x in own.nodes)}
    if any(x.source.node in covered for x in operands):
        return None
    are_whole = all(x.view == StridedView.whole(x.source.shape) for x in operands)
    op = Attention(
        epilogue,
        output_epilogue=second.epilogue,
        mixed=second.mixed,
        views=() if are_whole else tuple(x.view.fields for x in operands),
        zeroes_nan=any(x.op in guards for x in after),
    )
    nodes = tuple(x for x in graph.nodes if x in covered)
    return Match(nodes, op, tuple(x.source for x in operands), node.outputs)


def _keeps_rows(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.output.shape[-1:] == node.inputs[0].shape[-1:]


def _path_to_scores(value: Value, depth: int = 4) -> list[Node]:
    """A product, and the formulas and reshapes that lead from it to the value."""
    node = value.node
    if isinstance(node.op, MatMul):
        return [node]
    if depth and (_keeps_rows(node) or isinstance(node.op, Elementwise)):
        for input in node.inputs:
            is_whole = _keeps_rows(node) or can_stand_for(input.shape, value.shape)
            if is_whole and (path := _path_to_scores(input, depth - 1)):
                return [*path, node]
    return []


def _masking(path: Sequence[Node]) -> tuple[Formula, list[_ViewedValue]] | None:
    """All the path's formulas as one, and its other operands as they broadcast to the product."""
    formula: Formula = Arg(0)
    masks: list[_ViewedValue] = []
    scores, shape = None, path[0].output.shape
    for node in path:
        if isinstance(node.op, MatMul):
            own, inputs = node.op.epilogue, [scores, *node.inputs[2:]]
        elif isinstance(node.op, Elementwise):
            own, inputs = node.op.formula, list(node.inputs)
        else:
            own, inputs = Arg(0), [scores]
        arguments = []
        for input in inputs:
            if input is not None and input != scores:
                if not (view := _regrouped(input, node.output.shape, shape)):
                    return None
                masks.append(_ViewedValue(input, view))
            arguments.append(formula if input == scores else Arg(len(masks)))
        formula, scores = own.substitute(arguments), node.output
    return formula, masks


def _regrouped(mask: Value, broadcast: Shape, shape: Shape) -> StridedView | None:
    if broadcast == shape:
        return StridedView.whole(mask.shape)
    steps = tuple(int(size != 1) for size in mask.shape)
    return _seen_through(mask, [Slice((0,) * len(steps), steps, broadcast), Reshape(shape)])


def _corner(product: Node) -> list[Op]:
    """The part of its second operand that a product reads, if that is a kept cache."""
    if not isinstance(product.op, PrefixMatMul):
        return []
    *batch, _, _ = shape = product.inputs[1].shape
    return [Slice((0,) * len(shape), (1,) * len(shape), (*batch, product.op.k, product.op.n))]


def _movers(value: Value, graph: Graph, casts: Sequence[Op]) -> list[Node]:
    """The nodes that only move or round a tensor into the value, and serve nothing else."""
    path: list[Node] = []
    while len(graph.readers[value]) == 1 and value not in graph.outputs.values():
        node = value.node
        is_cast = node.op in casts and node.inputs[0].type.dtype is DType.f32
        if not (is_cast or isinstance(node.op, Slice | Reshape | Dimshuffle)):
            break
        path.insert(0, node)
        value = node.inputs[0]
    return path


def _longest_view(value: Value, path: Sequence[Node], corner: Sequence[Op]) -> _ViewedValue:
    """The value as a view of the earliest tensor along the path of which it is one."""
    for start in range(len(path) + 1):
        nodes = tuple(path[start:])
        source = nodes[0].inputs[0] if nodes else value
        moves = [x.op for x in nodes if not isinstance(x.op, Elementwise)]
        if view := _seen_through(source, [*moves, *corner]):
            return _ViewedValue(source, view, nodes)
    raise AssertionError("the corner of a tensor is a view of it")


def _seen_through(source: Value, moves: Sequence[Op]) -> StridedView | None:
    view: StridedView | None = StridedView.whole(source.shape)
    for move in moves:
        view = view and view.then(move)
    return view
