"""Winograd's F(2×2, 3×3) and F(4×4, 3×3) in integers, where they are exact.

The weights are scaled until they are whole, so the output transform gives a known multiple of each
sum. That may overflow int32, which does no harm: modulo 2³², an odd factor has an inverse, and a
factor of 2ˢ costs only the s highest bits. Transformed bytes, of data and weights, fit int16.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from layoutc.ir import Array, DType, Op, TensorType, require
from layoutc.ops.winograd import Transforms, toom_cook

TAPS = 3
INTEGER_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}  # by tile


@dataclass(frozen=True)
class IntegerWinogradWeights(Op):
    """int8 filters [O, C, 3, 3] give int16 ones in the Winograd domain."""

    tile: int

    @cached_property
    def matrices(self) -> Transforms:
        """Half of the scale of the point at infinity goes to the output, to keep within int16."""
        *finite, infinite = self._rational.weights
        weights = [[x * self._scale for x in row] for row in finite]
        weights.append([x * self._scale / 2 for x in infinite])
        output = [[*row[:-1], 2 * row[-1]] for row in self._rational.output]
        return Transforms(self._rational.input, weights, output)

    @property
    def shift(self) -> int:
        """A sum is the output transform's result times `inverse`, shifted right by this."""
        multiple = self._scale**2
        return (multiple & -multiple).bit_length() - 1

    @property
    def inverse(self) -> int:
        return pow(self._scale**2 >> self.shift, -1, 2**32)

    def is_exact_for(self, weights: Array) -> bool:
        """Whether every sum of bytes times these filters fits the bits that are left."""
        return largest_sum(weights, (1, 2, 3)) < 1 << 31 - self.shift

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (weights,), side = inputs, self.tile + TAPS - 1
        require(
            self.tile in INTEGER_POINTS
            and (weights.dtype, weights.shape[2:]) == (DType.i8, (TAPS, TAPS)),
            f"filters {weights} have no integer Winograd tile of {self.tile}",
        )
        return (TensorType.plain(DType.i16, (*weights.shape[:2], side, side)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        flat = inputs[0].reshape(-1, TAPS**2).astype(np.float32) @ self._map.astype(np.float32)
        return (flat.reshape(self.infer(types)[0].shape),)

    def restored(self, transformed: Array) -> Array:
        flat = transformed.reshape(-1, self._map.shape[1]) @ np.linalg.pinv(self._map)
        return np.asarray(np.rint(flat).reshape(*transformed.shape[:2], TAPS, TAPS))

    @cached_property
    def _rational(self) -> Transforms:
        return toom_cook(self.tile, TAPS, list(map(Fraction, INTEGER_POINTS[self.tile])))

    @property
    def _scale(self) -> int:
        return math.lcm(*(x.denominator for row in self._rational.weights for x in row))

    @property
    def _map(self) -> Array:
        """Both axes' transforms, as one matrix on flattened filters."""
        matrix = np.array(self.matrices.weights, np.float64)
        return np.kron(matrix, matrix).T


def largest_sum(weights: Array, k_axes: Sequence[int]) -> int:
    """The greatest magnitude that a sum of uint8 or int8 data times the weights can have."""
    signed = weights.sum(tuple(k_axes), np.int64)
    magnitudes = np.abs(weights, dtype=np.int16).sum(tuple(k_axes), np.int64)
    return 256 * int((magnitudes + np.abs(signed)).max(initial=0)) // 2
