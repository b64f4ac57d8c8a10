"""Gradients of formulas, summed along the axes that an operand is broadcast over."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from layoutc.building.network import Network
from layoutc.gradients.derivatives import derivative
from layoutc.gradients.rule import Flow, differentiates
from layoutc.ir import Arg, Axes, Call, Formula, Literal, Value
from layoutc.ops import Elementwise, Reduce, Sums

_CHEAP = {"add", "sub", "mul", "neg"}


@differentiates(Elementwise)
def elementwise(op: Elementwise, flow: Flow) -> list[Value | None]:
    net, inputs, result = flow.net, flow.node.inputs, flow.node.output
    values = [*inputs, result, flow.gradient]
    gradients: list[Value | None] = [None] * len(inputs)
    to_sum: dict[Axes, dict[int, tuple[Formula, Formula]]] = defaultdict(dict)
    for at in flow.wanted:
        if not (change := derivative(op.formula, at, Arg(len(values) - 1))):
            continue
        change = _replaced(change, op.formula, Arg(len(inputs)))
        if axes := stretched_axes(inputs[at], result):
            to_sum[axes][at] = _factored(change, Arg(len(values)), _is_constant_along(axes, values))
        else:
            gradients[at] = _computed(net, change, values)
    for axes, parts in to_sum.items():
        terms = list(dict.fromkeys(term for term, _ in parts.values()))
        totals = dict(zip(terms, sums(net, axes, terms, values), strict=True))
        for at, (term, rest) in parts.items():
            gradients[at] = _computed(net, rest, [*values, totals[term]])
    return gradients


def stretched_axes(operand: Value, result: Value) -> Axes:
    pairs = enumerate(zip(operand.shape, result.shape, strict=True))
    return tuple(axis for axis, (own, whole) in pairs if own != whole)


def summed_to(net: Network, gradient: Value, operand: Value) -> Value:
    """The gradient of an operand, from that of its broadcast."""
    axes = stretched_axes(operand, gradient)
    return net.add(Reduce(axes, "sum"), gradient) if axes else gradient


def sums(
    net: Network, axes: Axes, terms: Sequence[Formula], values: Sequence[Value]
) -> list[Value]:
    """The outermost axis is summed last, so that threads can share the rest."""
    values, terms = list(values), list(terms)
    for at, term in enumerate(terms):
        if not all(map(_can_inline, term.terms)):
            terms[at] = Arg(len(values))
            values.append(_computed(net, term, values))
    terms, values = _narrowed(terms, values)
    first, rest = (axes[:1], axes[1:]) if len(axes) > 1 else ((), axes)
    totals = net.emit(Sums(rest, tuple(terms)), *values)
    return [net.add(Reduce(first, "sum"), total) if first else total for total in totals]


def _can_inline(term: Formula) -> bool:
    """Within a sum, TVM would take `x - x` and `x * 0` for 0 even if x is not finite."""
    match term:
        case Call("sub", (a, b)):
            return set(a.arguments).isdisjoint(b.arguments)
        case Call(function):
            return function in _CHEAP
    return not (isinstance(term, Literal) and term.value == 0)


def _computed(net: Network, formula: Formula, values: Sequence[Value]) -> Value:
    (formula,), read = _narrowed([formula], values)
    return read[0] if formula == Arg(0) else net.add(Elementwise(formula), *read)


def _narrowed(
    formulas: Sequence[Formula], values: Sequence[Value]
) -> tuple[list[Formula], list[Value]]:
    """Without the values that no formula reads, which would be kept in memory for nothing."""
    used = sorted({at for formula in formulas for at in formula.arguments})
    renamed = [Arg(used.index(at) if at in used else at) for at in range(len(values))]
    return [formula.substitute(renamed) for formula in formulas], [values[at] for at in used]


def _replaced(formula: Formula, old: Formula, new: Formula) -> Formula:
    if formula == old or not isinstance(formula, Call):
        return new if formula == old else formula
    return Call(formula.function, tuple(_replaced(x, old, new) for x in formula.operands))


def _is_constant_along(axes: Axes, values: Sequence[Value]) -> Callable[[Formula], bool]:
    return lambda x: all(values[at].shape[axis] == 1 for at in x.arguments for axis in axes)


def _factored(
    formula: Formula, total: Formula, is_constant: Callable[[Formula], bool]
) -> tuple[Formula, Formula]:
    """The term to sum, and what then becomes of the `total`."""
    match formula:
        case Call("neg" | "mul" | "div" as function, (inner, *factors)):
            if all(map(is_constant, factors)):
                term, rest = _factored(inner, total, is_constant)
                return term, Call(function, (rest, *factors))
    return formula, total
