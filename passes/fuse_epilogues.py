from collections.abc import Sequence
from dataclasses import dataclass, replace

from layoutc.ir import Arg, Node, Value
from layoutc.ops import Contraction, Elementwise, IntegerContraction
from layoutc.passes.operands import MAX_FORMULA_SIZE, Operands
from layoutc.passes.rewriter import Replacement, Rewriter, Rule, can_stand_for


@dataclass(frozen=True)
class FuseEpilogues(Rule):
    """Apply biases, residual adds and activations inside the conv or matmul before them."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        for value in node.inputs:
            if fused := absorbing(value, node, rewriter):
                op, inputs = fused
                rewriter.credit(value.node)
                return rewriter.add(op, *inputs)
        return None


def why_not_absorbed(value: Value, reader: Node, has_one_reader: bool) -> str | None:
    if len(value.node.types) > 1:
        return "the product's statistics are of the result as it is"
    if not has_one_reader:
        return "the product is also read elsewhere, or returned"
    result = reader.output.type
    can_store = value.type.dtype is result.dtype or isinstance(value.node.op, IntegerContraction)
    is_alike = can_store and value.type.layout == result.layout
    if not (is_alike and can_stand_for(value.shape, result.shape)):
        return "the formula changes the product's shape or dtype"
    return None


def absorbing(
    value: Value, reader: Node, rewriter: Rewriter
) -> tuple[Contraction, list[Value]] | None:
    """The contraction that makes `value`, and its inputs, with `reader` in its epilogue."""
    op = value.node.op
    if not (isinstance(op, Contraction) and isinstance(reader.op, Elementwise)):
        return None
    if why_not_absorbed(value, reader, rewriter.has_one_reader(value)):
        return None
    return joined(op, value.node.inputs, value, reader)


def joined(
    op: Contraction, inputs: Sequence[Value], value: Value, reader: Node
) -> tuple[Contraction, list[Value]] | None:
    """A contraction that equals `value`, with a formula that reads it, unless that is too large."""
    assert isinstance(reader.op, Elementwise)
    data, weights, *extras = inputs
    operands = Operands(first=1)
    before = op.epilogue.substitute([Arg(0), *operands.refer_all(extras)])
    epilogue = reader.op.formula.substitute(
        [before if input == value else operands.refer(input) for input in reader.inputs]
    )
    if epilogue.size > MAX_FORMULA_SIZE:
        return None
    return replace(op, epilogue=epilogue), [data, weights, *operands.values]
