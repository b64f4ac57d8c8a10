"""Formulas as TVM expressions."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tvm import tirx

from layoutc.codegen import transcendental
from layoutc.codegen.code import Expr
from layoutc.codegen.transcendental import Bindings
from layoutc.ir import Call, DType, Formula
from layoutc.ir.scalars import SCALARS

_LARGEST_UNROLLED_POWER = 8


def lower_formula(formula: Formula, arguments: Sequence[Expr]) -> Expr:
    let = Bindings()

    def apply(term: Call, dtype: DType, operands: list[Expr]) -> Expr:
        if dtype is DType.f32 and term.function in transcendental.FUNCTIONS:
            return let(transcendental.FUNCTIONS[term.function](operands[0], let))
        return let(_LOWERINGS[term.function](*operands))

    dtypes = [dtype_of(argument) for argument in arguments]
    return let.around(formula.fold(dtypes, [let(x) for x in arguments], constant, apply))


def constant(value: float, dtype: DType) -> Expr:
    return tirx.const(dtype.numpy.type(value).item(), dtype.value)


def dtype_of(value: Expr) -> DType:
    return DType(str(value.ty.dtype))


def maximum(a: Expr, b: Expr) -> Expr:
    """NaN if either is NaN, which TVM's own `max` does not promise."""
    return _extreme(a, b, operator.lt)


def minimum(a: Expr, b: Expr) -> Expr:
    return _extreme(a, b, operator.gt)


def _extreme(a: Expr, b: Expr, loses: Callable[[Expr, Expr], Expr]) -> Expr:
    if isinstance(b, tirx.FloatImm | tirx.IntImm) and not math.isnan(b.value):
        return tirx.Select(loses(a, b), b, a)
    # A reduction puts its whole term in the place of `b`, so it is named and not repeated.
    term = tirx.Var("term", b.ty)
    extreme = tirx.Select(loses(a, term), term, a)
    return tirx.Let(term, b, tirx.Select(tirx.isnan(term), term, extreme))


def _negate(x: Expr) -> Expr:
    dtype = dtype_of(x)
    return x * constant(-1, dtype) if dtype.is_float else constant(0, dtype) - x


def _divide(a: Expr, b: Expr) -> Expr:
    dtype = dtype_of(a)
    if dtype.is_float:
        return tirx.Div(a, b)
    # The processor traps on a divisor of 0, and on -1 when the quotient overflows.
    zero = constant(0, dtype)
    quotient = tirx.Div(a, b) if not _is_zero(b) else zero
    if dtype.numpy.kind == "i":
        quotient = tirx.if_then_else(b == constant(-1, dtype), zero - a, quotient)
    return tirx.if_then_else(b == zero, zero, quotient)


def _is_zero(value: Expr) -> bool:
    return isinstance(value, tirx.IntImm) and value.value == 0


def _power(base: Expr, exponent: Expr) -> Expr:
    """Small constant multiples of 1/4 become products and square roots, which vectorise."""
    if isinstance(exponent, tirx.FloatImm) and 0 < abs(exponent.value) <= _LARGEST_UNROLLED_POWER:
        whole, quarters = divmod(abs(exponent.value) * 4, 4)
        if quarters.is_integer():
            root = tirx.sqrt(base)
            factors = [base] * int(whole)
            factors += [root] * (int(quarters) // 2) + [tirx.sqrt(root)] * (int(quarters) % 2)
            product = reduce(operator.mul, factors)
            return product if exponent.value > 0 else constant(1, dtype_of(base)) / product
    return tirx.call_pure_extern(base.ty, _libm_name("pow", base), base, exponent)


def _libm_name(function: str, operand: Expr) -> str:
    return function + "f" * (dtype_of(operand) is DType.f32)


def _libm(function: str, x: Expr) -> Expr:
    return tirx.call_pure_extern(x.ty, _libm_name(function, x), x)


def _cast(dtype: DType, x: Expr) -> Expr:
    if dtype is DType.bool_ and dtype_of(x) is not DType.bool_:
        return tirx.Select(x == constant(0, dtype_of(x)), constant(0, dtype), constant(1, dtype))
    return x.astype(dtype.value)


_LOWERINGS: dict[str, Callable[..., Expr]] = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "div": _divide,
    "neg": _negate,
    "abs": tirx.abs,
    "max": maximum,
    "min": minimum,
    "pow": _power,
    "sqrt": tirx.sqrt,
    "less": tirx.LT,
    "select": tirx.Select,
    **{function: partial(_libm, function) for function in transcendental.FUNCTIONS},
    **{str(dtype): partial(_cast, dtype) for dtype in DType},
}
assert _LOWERINGS.keys() == SCALARS.keys()


def operation_count(formula: Formula) -> int:
    """Roughly how many vector instructions the formula takes."""
    heavy = {"div": 8, "sqrt": 8, "pow": 24, "exp": 20, "log": 30, "tanh": 50, "erf": 50}
    return sum(heavy.get(term.function, 1) for term in formula.terms if isinstance(term, Call))
