"""Collecting the operands of a formula that is made from several."""

from collections.abc import Sequence

from layoutc.ir import Arg, Formula, Literal, Value, call

# Fusion stops here: a tree that reads its operand twice doubles with every step.
MAX_FORMULA_SIZE = 256


class Operands:
    """Numbers distinct values in the order they are met. Scalar constants become literals."""

    def __init__(self, first: int = 0) -> None:
        self.values: list[Value] = []
        self._first = first

    def refer(self, value: Value) -> Formula:
        if value.constant is not None and value.type.size == 1:
            literal, dtype = Literal(value.constant.item()), value.type.dtype
            return literal if literal.default_dtype == dtype else call(str(dtype), literal)
        if value not in self.values:
            self.values.append(value)
        return Arg(self._first + self.values.index(value))

    def refer_all(self, values: Sequence[Value]) -> list[Formula]:
        return [self.refer(value) for value in values]
