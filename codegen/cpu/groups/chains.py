"""Finding two nodes that form a chain."""

from collections.abc import Callable, Iterator

from layoutc.ir import DType, Node
from layoutc.ir.binding import symbols_in
from layoutc.ops import Chain, Conv
from layoutc.passes.selection import Match


def match_chain(node: Node, takes: Callable[[Node, Node], bool]) -> Iterator[Match]:
    """The node and the one that makes its data, if a kernel `takes` those."""
    if not node.inputs:
        return
    middle, *others = node.inputs
    before = middle.node
    if takes(before, node) and _is_member(before) and _is_member(node) and middle not in others:
        op = Chain(before.op, node.op, len(before.inputs))
        yield Match((before, node), op, (*before.inputs, *others), node.outputs)


def members_of(node: Node) -> tuple[Node, Node]:
    """The nodes that a chain stands for."""
    assert isinstance(node.op, Chain)
    firsts, others = node.op.split(node.inputs)
    first = Node(node.op.first, tuple(firsts), (node.op.middle(node.input_types),))
    return first, Node(node.op.second, (first.output, *others), node.types)


def _is_member(node: Node) -> bool:
    """Whether it has one result and is all float32, with weights and fields that never change."""
    if len(node.types) > 1 or symbols_in(node.op):
        return False
    if isinstance(node.op, Conv) and (node.inputs[1].constant is None or node.op.mixed):
        return False
    return all(x.dtype is DType.f32 and x.size != 0 for x in (*node.input_types, *node.types))
