from dataclasses import dataclass

from layoutc.ir import Formula, Node, Value
from layoutc.ops import Elementwise, IntegerContraction
from layoutc.ops.axes import is_broadcast
from layoutc.passes.operands import MAX_FORMULA_SIZE, Operands
from layoutc.passes.rewriter import Replacement, Rewriter, Rule


@dataclass(frozen=True)
class FuseElementwise(Rule):
    """Join chains of elementwise ops into one formula, and write scalar constants into it."""

    def rewrite(self, node: Node, rewriter: Rewriter) -> Replacement:
        if not isinstance(node.op, Elementwise):
            return None
        operands = Operands()
        fused: list[Node] = []

        def expand(value: Value) -> Formula:
            is_alone = rewriter.has_one_reader(value)
            if isinstance(value.node.op, Elementwise) and not why_not_joined(value, node, is_alone):
                fused.append(value.node)
                return value.node.op.formula.substitute(operands.refer_all(value.node.inputs))
            return operands.refer(value)

        formula = node.op.formula.substitute([expand(value) for value in node.inputs])
        unchanged = not fused and tuple(operands.values) == node.inputs
        if unchanged or not operands.values or formula.size > MAX_FORMULA_SIZE:
            return None
        for producer in reversed(fused):
            rewriter.credit(producer)
        return rewriter.add(Elementwise(formula), *operands.values)


def why_not_joined(value: Value, reader: Node, has_one_reader: bool) -> str | None:
    if is_broadcast(value.shape, reader.output.shape):
        return "the operand is broadcast, so it would be computed over and over"
    reads_sums = any(isinstance(x.node.op, IntegerContraction) for x in value.node.inputs)
    if reads_sums and value.type.itemsize == 1:
        return "the operand requantises sums, which their own kernel does before it stores them"
    return None if has_one_reader else "the operand is also read elsewhere, or returned"
