"""float32 functions made of arithmetic alone, so that they vectorise. LLVM's own call libm.

Each is within a few units in the last place, and gives NaN for NaN.
"""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from layoutc.codegen.tir.builder import Expr

# ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127

Let = Callable[[Expr], Expr]  # computes a value once


def _float(value: float) -> Expr:
    return tirx.const(value, "float32")


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The polynomial with these coefficients, lowest first."""
    total = _float(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + _float(coefficient)
    return total


def _clamped(x: Expr, low: float, high: float, let: Let) -> Expr:
    x = let(tirx.Select(x < _float(low), _float(low), x))
    return let(tirx.Select(x > _float(high), _float(high), x))


def _power_of_two(exponent: Expr) -> Expr:
    return tirx.reinterpret("float32", (exponent + _EXPONENT_BIAS) << _MANTISSA_BITS)


def exp(x: Expr, let: Let) -> Expr:
    """2^n * e^r with |r| <= ln 2 / 2. Scaling in two halves reaches infinity and denormals."""
    x = _clamped(x, -104.0, 89.0, let)
    n = let(tirx.floor(x * _float(1 / math.log(2)) + _float(0.5)))
    r = let(n * _float(-_LN2_LOW) + (n * _float(-_LN2_HIGH) + x))
    # Adding 1.5 * 2^23 leaves an integer in the low bits; a cast would be undefined for NaN.
    magic = _float(1.5 * 2**_MANTISSA_BITS)
    whole = let(tirx.reinterpret("int32", n + magic) - 0x4B400000)
    half = let(whole >> 1)
    series = _horner(r, [1 / math.factorial(k) for k in range(8)])
    return series * _power_of_two(half) * _power_of_two(whole - half)


def log(x: Expr, let: Let) -> Expr:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^n * m and m is near 1."""
    is_denormal = let(x < _float(2.0 ** (1 - _EXPONENT_BIAS)))
    bits = let(tirx.reinterpret("int32", tirx.Select(is_denormal, x * _float(2.0**24), x)))
    half_root_two = 0x3F3504F3
    exponent = let(((bits & 0x7FFFFFFF) - half_root_two) >> _MANTISSA_BITS)
    m = let(tirx.reinterpret("float32", bits - (exponent << _MANTISSA_BITS)))
    n = let(exponent.astype("float32") - tirx.Select(is_denormal, _float(24), _float(0)))
    s = let((m - _float(1)) / (m + _float(1)))
    series = s * _horner(let(s * s), [2 / (2 * k + 1) for k in range(5)])
    finite = n * _float(_LN2_HIGH) + (n * _float(_LN2_LOW) + series)
    not_positive = tirx.Select(x == _float(0), _float(-math.inf), _float(math.nan))
    return tirx.Select(x > _float(0), tirx.Select(x < _float(math.inf), finite, x), not_positive)


def expm1(x: Expr, let: Let) -> Expr:
    near = x * _horner(x, [1 / math.factorial(k) for k in range(1, 9)])
    return tirx.Select(tirx.abs(x) < _float(0.5), near, exp(x, let) - _float(1))


def log1p(x: Expr, let: Let) -> Expr:
    """Near zero, the series of `log` on a ratio that 1 + x has not rounded."""
    s = let(x / (x + _float(2)))
    near = s * _horner(let(s * s), [2 / (2 * k + 1) for k in range(8)])
    return tirx.Select(tirx.abs(x) < _float(0.5), near, log(let(x + _float(1)), let))


def tanh(x: Expr, let: Let) -> Expr:
    """A convergent of Lambert's continued fraction near zero, and exp beyond."""
    square = let(x * x)
    near = x * _horner(square, [945, 105, 1]) / _horner(square, [945, 420, 15])
    far = _float(1) - _float(2) / (exp(let(x + x), let) + _float(1))
    return tirx.Select(square < _float(1), near, far)


def erf(x: Expr, let: Let) -> Expr:
    """The Taylor series near zero, and formula 7.1.26 of Abramowitz and Stegun beyond."""
    square = let(x * x)
    taylor = [
        2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(7)
    ]
    t = let(_float(1) / (tirx.abs(x) * _float(0.3275911) + _float(1)))
    fit = _horner(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = let(_float(1) - fit * t * exp(let(square * _float(-1)), let))
    signed = tirx.Select(x < _float(0), far * _float(-1), far)
    return tirx.Select(square < _float(0.4), x * _horner(square, taylor), signed)


FUNCTIONS: dict[str, Callable[[Expr, Let], Expr]] = {
    "erf": erf,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
}
