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
# Adding this leaves the nearest integer in the low bits; a cast would be undefined for NaN.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
_EXP = 1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898098, 0.008290283  # minimax, to ±ln 2 / 2
# ln erfc(x) / x: a minimax fit of the error in erfc, which goes on falling beyond the fit's range.
_LOG_ERFC = (
    -1.1283828, -0.63655615, -0.103142045, 0.020119281,
    -0.0011927607, -0.00061134767, 0.00017504363, -1.49989455e-05,
)  # fmt: skip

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
    whole = let(tirx.reinterpret("int32", n + _float(_ROUNDER)) - 0x4B400000)
    half = let(whole >> 1)
    series = _horner(r, [1 / math.factorial(k) for k in range(8)])
    return series * _power_of_two(half) * _power_of_two(whole - half)


def flushing_exp(x: Expr, let: Let) -> Expr:
    """Half the work of `exp`, where tiny results do not matter, as in a sum with 1.

    Results below 2e-38 are 0, and the error is that of rounding x once more.
    """
    x = _clamped(x, -87.5, 89.0, let)
    # The low bits are those of the exponent of 2^(n - 1), which is finite wherever the result is.
    offset = _ROUNDER + _EXPONENT_BIAS - 1
    biased = let(x * _float(1 / math.log(2)) + _float(offset))
    r = let(let(biased - _float(offset)) * _float(-math.log(2)) + x)
    scale = tirx.reinterpret("float32", tirx.reinterpret("uint32", biased) << _MANTISSA_BITS)
    return _horner(r, [2 * coefficient for coefficient in _EXP]) * scale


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
    numerator = 1.0, 0.13400467, 0.0035187448, 2.0993848e-05, 1.38976555e-08
    denominator = 1.0, 0.46733788, 0.025964897, 0.00033236493, 7.9965366e-07
    return _saturating(x, 8.7, numerator, denominator, let)


def erf(x: Expr, let: Let) -> Expr:
    numerator = 1.1283791, 0.18966785, 0.05266822, 0.0037383912, 0.00028506338, 2.0664672e-06
    denominator = 1.0, 0.5014216, 0.11381939, 0.014914367, 0.0011573874, 3.827002e-05
    return _saturating(x, 3.9, numerator, denominator, let)


def one_plus_erf(x: Expr, let: Let) -> Expr:
    """Far below 0 the sum would cancel, and leave GELU few digits. So it comes from erfc(|x|)."""
    size = let(tirx.abs(x))
    tail = let(flushing_exp(size * _horner(size, _LOG_ERFC), let))
    return tirx.Select(x < _float(0), tail, _float(2) - tail)


def _saturating(
    x: Expr, limit: float, numerator: Sequence[float], denominator: Sequence[float], let: Let
) -> Expr:
    """x P(x²) / Q(x²), a minimax fit of the relative error up to the limit, and ±1 beyond it."""
    square = let(x * x)
    square = let(tirx.Select(square > _float(limit**2), _float(limit**2), square))
    ratio = let(x * _horner(square, numerator) / _horner(square, denominator))
    return _clamped(ratio, -1.0, 1.0, let)


FUNCTIONS: dict[str, Callable[[Expr, Let], Expr]] = {
    "erf": erf,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
}
