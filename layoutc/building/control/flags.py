"""What sizes alone say of a condition that also depends on data, as `i < n and not done` does."""

from collections.abc import Mapping, Sequence

from layoutc.ir import Arg, Call, DType, Formula, Node, Value, call
from layoutc.ir.control import in_order
from layoutc.ir.sizes import maximum, minimum
from layoutc.ops import Elementwise, If, ReadSize, Reshape
from layoutc.ops.sizes import sizes_of

Span = tuple[int, int]  # sizes between which a flag lies, each 0 or 1

_UNKNOWN = (0, 1)
_DEEPEST = 12


def at_most(flag: int, nodes: Sequence[Node]) -> int:
    """A size that is 0 only if the flag is, and that may be known before the nodes read it."""
    for node in nodes:
        if isinstance(node.op, ReadSize) and node.op.symbol.size == flag:
            return (_span(node.inputs[0], {}, _DEEPEST) or _UNKNOWN)[1]
    return flag


def _span(value: Value, arguments: Mapping[Value, Value], depth: int) -> Span | None:
    """None for what is neither a boolean nor a cast of one."""
    while value in arguments:
        value = arguments[value]
    node, default = value.node, _UNKNOWN if value.type.dtype is DType.bool_ else None
    if not depth or value.type.size != 1:
        return default
    if default and (known := sizes_of(value)):
        return known[0], known[0]
    match node.op:
        case Reshape():
            return _span(node.inputs[0], arguments, depth - 1)
        case Elementwise(formula):
            spans = [_span(x, arguments, depth - 1) for x in node.inputs]
            if formula == call("invert", Arg(0)) and default and spans[0]:
                return 1 - spans[0][1], 1 - spans[0][0]
            return _of_formula(formula, spans) or default
        case If(then=then, otherwise=otherwise):
            spans = []
            for body in (then, otherwise):
                own = {**arguments, **dict(zip(in_order(body.inputs), node.inputs, strict=True))}
                spans.append(_span(in_order(body.outputs)[value.index], own, depth - 1))
            return _combined("select", [_UNKNOWN, *spans]) or default
    return default


def _of_formula(formula: Formula, spans: Sequence[Span | None]) -> Span | None:
    if isinstance(formula, Call):
        operands = [_of_formula(operand, spans) for operand in formula.operands]
        return _combined(formula.function, operands)
    return spans[formula.index] if isinstance(formula, Arg) else None


def _combined(function: str, operands: Sequence[Span | None]) -> Span | None:
    match function, operands:
        case "bool" | "i64", [(low, high)]:
            return low, high
        case "bit_and", [(a, b), (c, d)]:
            return minimum(a, c), minimum(b, d)
        case "bit_or", [(a, b), (c, d)]:
            return maximum(a, c), maximum(b, d)
        case "select", [_, (a, b), (c, d)]:
            return minimum(a, c), maximum(b, d)
    return None
