"""Collecting the operands of a formula that is made from several."""

from collections.abc import Sequence

from layoutc.ir import Arg, Formula, Literal, Value, call
from layoutc.ir.binding import symbols_in
from layoutc.ops import Elementwise, Reshape, Sizes

# Fusion stops here: a tree that reads its operand twice doubles with every step.
MAX_FORMULA_SIZE = 256

_DEEPEST = 8  # of the arithmetic on sizes that a formula takes in


class Operands:
    """Numbers distinct values in the order they are met. Known scalars become literals."""

    def __init__(self, first: int = 0) -> None:
        self.values: list[Value] = []
        self._first = first

    def refer(self, value: Value) -> Formula:
        if (scalar := _as_formula(value, _DEEPEST)) is not None:
            return scalar
        if value not in self.values:
            self.values.append(value)
        return Arg(self._first + self.values.index(value))

    def refer_all(self, values: Sequence[Value]) -> list[Formula]:
        return [self.refer(value) for value in values]


def _as_formula(value: Value, depth: int) -> Formula | None:
    """A tensor of one element that is a constant, a size, or a little arithmetic on sizes."""
    node, dtype = value.node, value.type.dtype
    if value.type.size != 1 or not depth:
        return None
    if value.constant is not None:
        literal = Literal(value.constant.item())
        return literal if literal.default_dtype == dtype else call(str(dtype), literal)
    if isinstance(node.op, Sizes):
        return Literal(node.op.values[0])
    if not isinstance(node.op, Elementwise | Reshape):
        return None
    operands = []
    for input in node.inputs:
        if (operand := _as_formula(input, depth - 1)) is None:
            return None
        operands.append(operand)
    formula = (
        node.op.formula.substitute(operands) if isinstance(node.op, Elementwise) else operands[0]
    )
    return formula if symbols_in(formula) else None
