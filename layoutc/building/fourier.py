"""The discrete Fourier transform, as matrix products.

A short one is one product. A long one is split by Cooley and Tukey's rule, so that its tables
grow as its length does. One that has no small factor, or whose length is a run-time size, is
Bluestein's convolution, which takes three transforms of a length that splits well.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layoutc.building.limits import made
from layoutc.building.network import Network
from layoutc.ir import DType, Formula, Shape, Value, call, require
from layoutc.ir.sizes import highest, is_fixed, maximum, minimum
from layoutc.ops import Concat, MatMul

LONGEST_TRANSFORM = 2**24
_LONGEST_PRODUCT = 512
_RADIX = 64  # the best length of one step


@dataclass(frozen=True)
class Complex:
    """A complex tensor, as its two parts. Without the second it is real."""

    real: Value
    imaginary: Value | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    def each(self, function: Callable[[Value], Value]) -> "Complex":
        return Complex(function(self.real), self.imaginary and function(self.imaginary))


def fitted(net: Network, data: Value, length: int) -> Value:
    """Cut, or padded with zeros, to a length along the last axis."""
    axis, given = data.type.rank - 1, data.shape[-1]
    if given == length:
        return data
    data = net.narrow(data, axis, 0, minimum(given, length))
    missing = maximum(length - given, 0)
    if missing != 0:
        data = net.pad(data, axis, 0, missing)
    return net.reshape(data, (*data.shape[:-1], length))


def dft(net: Network, signal: Complex, length: int, bins: int, *, inverse: bool = False) -> Complex:
    """The first `bins` of the unscaled transform of the last axis, once that is `fitted`."""
    require(signal.real.type.dtype.is_float, f"{signal.real.type} is not a float tensor")
    net.expect(1, "<=", length, f"a transform cannot have length {length}")
    require(
        highest(length) <= LONGEST_TRANSFORM,
        f"its length may be {highest(length):,}, and the limit is {LONGEST_TRANSFORM:,}",
    )
    *outer, given = signal.shape
    rows = signal.each(lambda x: net.reshape(x, (math.prod(outer), given)))
    transform = _Transform(net, signal.real.type.dtype, sign=1 if inverse else -1)
    return transform.of(rows, length, bins).each(lambda x: net.reshape(x, (*outer, bins)))


@dataclass(frozen=True)
class _Transform:
    """The ways to transform each row of a matrix. `sign` is that of the exponent."""

    net: Network
    dtype: DType
    sign: int

    def of(self, rows: Complex, length: int, bins: int) -> Complex:
        net, given = self.net, rows.shape[1]
        is_short = is_fixed(length) and length <= _LONGEST_PRODUCT
        used = min(given, length) if is_short and is_fixed(given) else length
        rows = rows.each(lambda x: fitted(net, x, used))
        if is_short:
            return self._product(rows, self._roots((used, bins), length), self._matmul)
        radix = _radix(length)
        whole = self._cooley_tukey(rows, radix) if radix else self._bluestein(rows)
        return whole.each(lambda x: net.narrow(x, 1, 0, bins))

    def _cooley_tukey(self, rows: Complex, radix: int) -> Complex:
        """Fold each row into a matrix, transform its columns, then its rows, and transpose."""
        net, (count, length) = self.net, rows.shape
        rest = length // radix
        folded = rows.each(lambda x: net.reshape(x, (count, radix, rest)))
        columns = self._product(self._roots((1, radix, radix), radix), folded, self._matmul)
        twiddled = self._product(columns, self._roots((1, radix, rest), length), self._multiply)
        inner = self.of(twiddled.each(lambda x: net.reshape(x, (count * radix, rest))), rest, rest)
        turned = inner.each(lambda x: net.transpose(net.reshape(x, folded.shape), (0, 2, 1)))
        return turned.each(lambda x: net.reshape(x, rows.shape))

    def _bluestein(self, rows: Complex) -> Complex:
        """As 2jk = j² + k² - (k - j)², it is a convolution with a chirp, between two more."""
        net, length = self.net, rows.shape[1]
        padded = 1 << (2 * highest(length) - 1).bit_length()
        steps = net.reshape(net.arange(padded), (1, padded))
        distances = net.map(lambda k: call("min", k, padded - k), steps)
        response = self.of(self._chirp(distances, length, -self.sign), padded, padded)
        response = response.each(lambda x: net.map(lambda y: y / padded, x))

        chirp = self._chirp(net.positions(rows.real, 1), length, self.sign)
        spectrum = self.of(self._product(rows, chirp, self._multiply), padded, padded)
        filtered = self._product(spectrum, response, self._multiply)
        convolved = _Transform(net, self.dtype, -self.sign).of(filtered, padded, padded)
        kept = convolved.each(lambda x: net.narrow(x, 1, 0, length))
        return self._product(kept, chirp, self._multiply)

    def _chirp(self, steps: Value, length: int, sign: int) -> Complex:
        """exp(±iπk²/length). Whole turns are taken off in integers, where that is exact."""
        real = "f64" if self.dtype is DType.f64 else "f32"

        def part(function: str) -> Value:
            def formula(k: Formula) -> Formula:
                phase = call("fmod", k * k + length, 2 * length) - length
                return call(function, call(real, phase) / length * (sign * math.pi))

            return self.net.cast(self.net.map(formula, steps), self.dtype)

        return Complex(part("cos"), part("sin"))

    def _roots(self, shape: Shape, order: int) -> Complex:
        """The table of exp(±2πi·jk/order), over the last two axes."""
        made(*shape)
        *_, j, k = np.indices(shape, sparse=True)
        turns = j * k % order / order
        roots = np.exp(self.sign * 2j * np.pi * turns)
        return Complex(*(self.net.constant(x, self.dtype) for x in (roots.real, roots.imag)))

    def _product(self, a: Complex, b: Complex, times: Callable[[Value, Value], Value]) -> Complex:
        real = times(a.real, b.real)
        if a.imaginary and b.imaginary:
            real = self.net.map(Formula.__sub__, real, times(a.imaginary, b.imaginary))
        pairs = (a.real, b.imaginary), (a.imaginary, b.real)
        terms = [times(x, y) for x, y in pairs if x and y]
        return Complex(real, self.net.map(Formula.__add__, *terms) if terms[1:] else terms[0])

    def _matmul(self, a: Value, b: Value) -> Value:
        return self.net.add(MatMul(), a, b)

    def _multiply(self, a: Value, b: Value) -> Value:
        return self.net.map(Formula.__mul__, a, b)


def _radix(length: int) -> int | None:
    """The factor to split off a long transform, if it has one that is short."""
    if not is_fixed(length):
        return None
    wanted = min(math.sqrt(length), _RADIX)
    factors = (x for x in range(2, _LONGEST_PRODUCT + 1) if length % x == 0)
    return min(factors, key=lambda x: abs(math.log(x / wanted)), default=None)


def interleaved(net: Network, tensor: Complex) -> Value:
    """With the parts along a new last axis."""
    parts = [net.reshape(x, (*x.shape, 1)) for x in (tensor.real, tensor.imaginary) if x]
    return net.add(Concat(len(tensor.shape)), *parts) if parts[1:] else parts[0]
