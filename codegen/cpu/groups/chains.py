"""Finding two nodes that form a chain, and making one candidate of theirs."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from layoutc.ir import DType, Node
from layoutc.ir.binding import symbols_in
from layoutc.ops import Chain, Conv, Window
from layoutc.passes.selection import Candidate, Match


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


def prepared_as(
    offer: Candidate, op: Chain, first: Candidate | None, second: Candidate
) -> Candidate:
    """With the ops and the preparations that its members' candidates have."""
    steps = [replace(step, position=step.position + op.arity - 1) for step in second.prepare]
    op = replace(op, second=second.op or op.second)
    if first:
        steps, op = [*first.prepare, *steps], replace(op, first=first.op or op.first)
    return replace(offer, op=op, prepare=tuple(steps))


def is_pointwise(node: Node) -> bool:
    if not isinstance(node.op, Conv) or node.op.groups > 1:
        return False
    return set(node.op.windows(node.inputs[1].shape)) == {Window()}


def _is_member(node: Node) -> bool:
    """Whether it has one result and is all float32, with weights and fields that never change."""
    if len(node.types) > 1 or symbols_in(node.op):
        return False
    if isinstance(node.op, Conv) and (node.inputs[1].constant is None or node.op.mixed):
        return False
    return all(x.dtype is DType.f32 and x.size != 0 for x in (*node.input_types, *node.types))
