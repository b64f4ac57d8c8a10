"""Formulas as TVM expressions.

TVM's analyser treats floats as real numbers: it turns `x - x` and `x * 0` into 0, `x / 3` into a
product, and `not x < y` into `y <= x`. So it is shown one float operation at a time, on operands
that it cannot tell anything about. LLVM and nvcc see them all, and keep to IEEE 754.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tvm import ir, tirx

from layoutc.codegen.tir import polynomials
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.saturation import SATURATE, clamped
from layoutc.codegen.tir.sizes import lowered
from layoutc.ir import Call, DType, Formula, Literal, Size
from layoutc.ir.scalars import SATURATING

_LARGEST_UNROLLED_POWER = 8
# TVM does not know that it is, and would run any statement that holds it one lane at a time.
ir.Op.get("tirx.isnan").set_attr("TVectorizable", True)

_LITERALS = tirx.FloatImm, tirx.Cast  # the latter of a size
_ARITHMETIC = {"add", "sub", "mul", "div"}
_COMPARISONS = {"equal", "less", "less_equal", "bool"}
_ONES = {Literal(1), Literal(1.0)}


def lower_formula(code: Code, formula: Formula, arguments: Sequence[Expr]) -> Expr:
    let, flushing, erfs = code.let, _beside_one(formula, "exp"), _beside_one(formula, "erf")
    rounded: dict[Formula, Expr] = {}  # levels that go straight back to floats need no integer

    def apply(term: Call, dtype: DType, operands: list[Expr]) -> Expr:
        if dtype is DType.f32 and term in flushing:
            return let(polynomials.flushing_exp(operands[0], let))
        if dtype is DType.f32 and term in erfs:  # it stands for the sum, which then adds nothing
            return let(polynomials.one_plus_erf(operands[0], let))
        if dtype is DType.f32 and not erfs.isdisjoint(term.operands):
            return operands[term.operands[0] in _ONES]
        if dtype is DType.f32 and term.function in polynomials.FUNCTIONS:
            return let(polynomials.FUNCTIONS[term.function](operands[0], let))
        if levels := SATURATING.get(term.function):
            rounded[term] = tirx.nearbyint(clamped(operands[0], levels))
            if code.is_vectorised:
                return let(tirx.call_intrin(levels.value, SATURATE, operands[0]))
            return let(rounded[term].astype("int32").astype(levels.value))
        if term.function == str(DType.f32) and dtype.kind == "u" and term.operands[0] in rounded:
            return let(rounded[term.operands[0]].astype("float32"))
        lowering = _LOWERINGS.get(term.function, partial(_libm, term.function))
        if dtype.is_float and term.function in _ARITHMETIC | _COMPARISONS:
            return code.opaque(lowering(*_disguised(code, operands)))
        return let(lowering(*operands))

    dtypes = [dtype_of(argument) for argument in arguments]
    used = [let(x) if at in formula.arguments else x for at, x in enumerate(arguments)]
    return formula.fold(dtypes, used, constant, apply)


def _beside_one(formula: Formula, function: str) -> set[Call]:
    """Its calls that are only ever added to 1, as in a sigmoid or in GELU."""
    calls = [term for term in formula.terms if isinstance(term, Call)]
    others = [x for x in calls if x.function != "add" or _ONES.isdisjoint(x.operands)]
    read_otherwise = {formula, *(operand for term in others for operand in term.operands)}
    return {term for term in calls if term.function == function} - read_otherwise


def _disguised(code: Code, operands: Sequence[Expr]) -> list[Expr]:
    """Other operands are opaque already: only literals and a repeated one give anything away."""
    first, *rest = (code.opaque(x) if isinstance(x, _LITERALS) else x for x in operands)
    return [first, *(code.opaque(x) if x.same_as(first) else x for x in rest)]


def inline_formula(formula: Formula, arguments: Sequence[Expr]) -> Expr:
    """As one expression, for the term of a reduction.

    It takes only sums and products, and does not hide them: TVM may simplify them as real numbers.
    """
    dtypes = [dtype_of(argument) for argument in arguments]
    return formula.fold(dtypes, arguments, constant, lambda x, _, ops: _LOWERINGS[x.function](*ops))


def constant(value: float, dtype: DType) -> Expr:
    if isinstance(value, Size):
        return _cast(dtype, lowered(value, "int64"))
    return tirx.const(dtype.numpy.type(value).item(), dtype.value)


def dtype_of(value: Expr) -> DType:
    return DType(str(value.ty.dtype))


def converted(values: Sequence[Expr], dtype: DType) -> list[Expr]:
    return [x if dtype_of(x) is dtype else x.astype(dtype.value) for x in values]


def maximum(a: Expr, b: Expr) -> Expr:
    """NaN if either is NaN, which TVM's own `max` does not promise."""
    return _extreme(a, b, operator.lt)


def minimum(a: Expr, b: Expr) -> Expr:
    return _extreme(a, b, operator.gt)


def weighted(value: Expr, weight: Expr) -> Expr:
    """Their product, but 0 for no weight even if the value is not finite."""
    zero = constant(0, dtype_of(weight))
    return tirx.Select(tirx.EQ(weight, zero), zero, value * weight)


def _extreme(a: Expr, b: Expr, loses: Callable[[Expr, Expr], Expr]) -> Expr:
    if isinstance(b, tirx.FloatImm | tirx.IntImm) and not math.isnan(b.value):
        return tirx.Select(loses(a, b), b, a)
    # A reduction puts its whole term in the place of `b`, so it is named and not repeated.
    term = tirx.Var("term", b.ty)
    extreme = tirx.Select(loses(a, term), term, a)
    return tirx.Let(term, b, tirx.Select(tirx.isnan(term), term, extreme))


def wrapping(operation: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """TVM tells LLVM that integers of 32 bits never overflow, so they are computed in 64."""
    if (dtype := dtype_of(a)) not in (DType.i32, DType.u32):
        return operation(a, b)
    wide = "uint64" if dtype is DType.u32 and operation is tirx.Mul else "int64"
    return operation(a.astype(wide), b.astype(wide)).astype(dtype.value)


def _negate(x: Expr) -> Expr:
    dtype = dtype_of(x)
    return x * constant(-1, dtype) if dtype.is_float else wrapping(tirx.Sub, constant(0, dtype), x)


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


def _remainder(a: Expr, b: Expr) -> Expr:
    dtype = dtype_of(a)
    if dtype.is_float:
        return _libm("fmod", a, b)
    zero = constant(0, dtype)
    return tirx.Select(b == zero, zero, a - _divide(a, b) * b)


def _shift(shift: Callable[[Expr, Expr], Expr], x: Expr, count: Expr) -> Expr:
    """A count that is negative or too large shifts everything out, where C's is undefined."""
    dtype = dtype_of(x)
    zero, last = constant(0, dtype), constant(8 * dtype.numpy.itemsize - 1, dtype)
    within = tirx.max(tirx.min(count, last), zero)
    return tirx.Select(count == within, shift(x, within), shift(shift(x, last), constant(1, dtype)))


def _by_kind(
    on_booleans: Callable[..., Expr], on_numbers: Callable[..., Expr]
) -> Callable[..., Expr]:
    return lambda x, *rest: (on_booleans if dtype_of(x) is DType.bool_ else on_numbers)(x, *rest)


def _differ(a: Expr, b: Expr) -> Expr:
    """TVM would compare booleans as floats."""
    return tirx.And(tirx.Or(a, b), tirx.Not(tirx.And(a, b)))


def _is_zero(value: Expr) -> bool:
    return isinstance(value, tirx.IntImm) and value.value == 0


def _power(base: Expr, exponent: Expr) -> Expr:
    """Small constant multiples of 1/4 become products and square roots, which vectorise."""
    if isinstance(exponent, tirx.FloatImm) and 0 < abs(exponent.value) <= _LARGEST_UNROLLED_POWER:
        whole, quarters = divmod(abs(exponent.value) * 4, 4)
        if quarters.is_integer():
            if quarters:  # unlike a square root, a power takes -0 and -inf as positive
                is_negative = tirx.all(base < 0, base > constant(-math.inf, dtype_of(base)))
                base = tirx.Select(is_negative, base, tirx.abs(base))
            root = tirx.sqrt(base)
            factors = [base] * int(whole)
            factors += [root] * (int(quarters) // 2) + [tirx.sqrt(root)] * (int(quarters) % 2)
            product = reduce(operator.mul, factors)
            return product if exponent.value > 0 else constant(1, dtype_of(base)) / product
    return _libm("pow", base, exponent)


def _libm(function: str, x: Expr, *rest: Expr) -> Expr:
    return tirx.call_pure_extern(x.ty, function + "f" * (dtype_of(x) is DType.f32), x, *rest)


def _cast(dtype: DType, x: Expr) -> Expr:
    if dtype_of(x) is DType.bool_:  # TVM's analyser fails on a cast of a vector of conditions
        return x if dtype is DType.bool_ else tirx.Select(x, constant(1, dtype), constant(0, dtype))
    if dtype is DType.bool_:
        is_nonzero = tirx.NE(x, constant(0, dtype_of(x)))  # TVM makes this false for NaN
        return tirx.Or(is_nonzero, tirx.isnan(x)) if dtype_of(x).is_float else is_nonzero
    return x.astype(dtype.value)


def _binade(x: Expr) -> Expr:
    real = dtype_of(x)
    bits, exponent = (DType.i32, 0xFF << 23) if real is DType.f32 else (DType.i64, 0x7FF << 52)
    return tirx.reinterpret(real.value, tirx.reinterpret(bits.value, x) & constant(exponent, bits))


# Functions that are not here go to libm, one element at a time.
_LOWERINGS: dict[str, Callable[..., Expr]] = {
    "add": partial(wrapping, tirx.Add),
    "sub": partial(wrapping, tirx.Sub),
    "mul": partial(wrapping, tirx.Mul),
    "div": _divide,
    "neg": _negate,
    "abs": tirx.abs,
    "max": maximum,
    "min": minimum,
    "pow": _power,
    "sqrt": tirx.sqrt,
    "fmod": _remainder,
    "floor": tirx.floor,
    "ceil": tirx.ceil,
    "rint": tirx.nearbyint,
    "binade": _binade,
    "isnan": tirx.isnan,
    "equal": _by_kind(lambda a, b: tirx.Not(_differ(a, b)), tirx.EQ),
    "less": tirx.LT,
    "less_equal": tirx.LE,
    "bit_and": _by_kind(tirx.And, operator.and_),
    "bit_or": _by_kind(tirx.Or, operator.or_),
    "bit_xor": _by_kind(_differ, operator.xor),
    "invert": _by_kind(tirx.Not, operator.invert),
    "shift_left": partial(_shift, operator.lshift),
    "shift_right": partial(_shift, operator.rshift),
    "select": tirx.Select,
    **{str(dtype): partial(_cast, dtype) for dtype in DType},
}


def operation_count(formula: Formula) -> int:
    """Roughly how many vector instructions the formula takes."""
    heavy = {"div": 8, "sqrt": 8, "pow": 24, "exp": 16, "log": 30, "erf": 24, "tanh": 22}
    heavy |= dict.fromkeys(SATURATING, 4)
    functions = (term.function for term in formula.terms if isinstance(term, Call))
    return sum(heavy.get(function, 1 if function in _LOWERINGS else 50) for function in functions)
