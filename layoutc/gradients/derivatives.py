"""Derivatives of formulas."""

import math
from collections.abc import Callable
from functools import cache

from layoutc.ir import Arg, Call, Formula, Literal, call, require
from layoutc.ir.formula import sigmoid

Change = Formula | None  # None is zero


def _where(condition: Formula, change: Formula | float, otherwise: Formula | float = 0) -> Formula:
    return call("select", condition, change, otherwise)


def _less(a: Formula | float, b: Formula | float) -> Formula:
    return call("less", a, b)


# For each operand, the result's change: from its change d, the result y, and the operands.
# A maximum asks its result, so a ReLU's input need not be kept. At 0 a leaky ReLU has its slope.
_PARTIALS: dict[str, tuple[Callable[..., Formula], ...]] = {
    "add": (lambda d, y, a, b: d, lambda d, y, a, b: d),
    "sub": (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    "mul": (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    "div": (lambda d, y, a, b: d / b, lambda d, y, a, b: -(d * y) / b),
    "max": (
        lambda d, y, a, b: _where(_less(b, y), d),
        lambda d, y, a, b: _where(_less(b, y), 0, d),
    ),
    "min": (
        lambda d, y, a, b: _where(_less(b, a), 0, d),
        lambda d, y, a, b: _where(_less(b, a), d),
    ),
    "pow": (
        lambda d, y, a, b: d * b * call("pow", a, (b.value if isinstance(b, Literal) else b) - 1),
        lambda d, y, a, b: d * y * call("log", a),
    ),
    "neg": (lambda d, y, x: -d,),
    "abs": (lambda d, y, x: _where(_less(0, x), d, _where(_less(x, 0), -d)),),
    "sqrt": (lambda d, y, x: _where(_less(0, y), d * 0.5 / y),),  # a norm's is 0 at 0
    "exp": (lambda d, y, x: d * y,),
    "expm1": (lambda d, y, x: d * (y + 1),),
    "log": (lambda d, y, x: d / x,),
    "log1p": (lambda d, y, x: d / (x + 1),),
    "tanh": (lambda d, y, x: d * (1 - y * y),),
    "erf": (lambda d, y, x: d * call("exp", -(x * x)) * (2 / math.sqrt(math.pi)),),
    "sin": (lambda d, y, x: d * call("cos", x),),
    "cos": (lambda d, y, x: -d * call("sin", x),),
}
_FLAT = {"floor", "ceil", "rint", "equal", "less", "less_equal", "isnan", "bool"}
_FLAT |= {f"{kind}{bits}" for kind in "iu" for bits in (8, 16, 32, 64)}


def derivative(formula: Formula, argument: int, change: Formula) -> Change:
    """How the formula changes if an argument does by `change`."""

    @cache
    def of(term: Formula) -> Change:
        if not isinstance(term, Call):
            return change if term == Arg(argument) else None
        if term.function in _FLAT:
            return None
        if whole := _as_a_whole(term):
            inner, slope = whole
            return (d := of(inner)) and d * slope
        changes = list(map(of, term.operands))
        if not any(changes):
            return None
        if term.function == "select":
            return _where(term.operands[0], *(d or 0 for d in changes[1:]))
        require(term.function in _PARTIALS, f"the function {term.function} has no gradient")
        pairs = zip(_PARTIALS[term.function], changes, strict=True)
        first, *rest = (partial(d, term, *term.operands) for partial, d in pairs if d)
        return sum(rest, first)

    return of(formula)


def _as_a_whole(term: Call) -> tuple[Formula, Formula] | None:
    """The operand and slope of a sigmoid, which would overflow by parts, or of a softplus."""
    match term:
        case Call("div", (_, Call("add", (_, Call("exp", (Call("neg", (x,)),)))))) if (
            term == sigmoid(x)
        ):
            return x, term * (1 - term)
        case Call("add", (Call("max", (x, zero)), rest)) if repr(zero) in ("0", "0.0"):
            if rest == call("log1p", call("exp", -call("abs", x))):
                return x, sigmoid(x)
    return None
