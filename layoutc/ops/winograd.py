"""Winograd's minimal filtering F(m, r), derived by Toom-Cook interpolation in exact rationals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from layoutc.ir import Array, Op, TensorType, require

TAPS = 3, 5

# The finite interpolation points by the side of an input tile; infinity is always the last point.
# For 6, mixing 1/2 and -2 errs less than the symmetric ±2 (Barabasz et al.).
POINTS = {
    4: ("0", "1", "-1"),
    6: ("0", "1", "-1", "1/2", "-2"),
    8: ("0", "1", "-1", "2", "-2", "1/2", "-1/2"),
}

Matrix = list[list[Fraction]]


@dataclass(frozen=True)
class Transforms:
    """m outputs of a filter g over data d are `output @ ((weights @ g) * (input @ d))`."""

    input: Matrix
    weights: Matrix
    output: Matrix


def tiles_for(taps: int) -> list[int]:
    """The sides of the output tiles that a filter can have."""
    return [side - taps + 1 for side in POINTS if taps in TAPS and side > taps]


@cache
def transforms(tile: int, taps: int) -> Transforms:
    points = [Fraction(point) for point in POINTS[tile + taps - 1]]
    others = [[other for other in points if other != point] for point in points]
    # Lagrange's denominators go to the weights, where they cost nothing at run time.
    weights = [
        [point**power / math.prod(point - other for other in rest) for power in range(taps)]
        for point, rest in zip(points, others, strict=True)
    ]
    return Transforms(
        input=[*([*_polynomial(rest), Fraction(0)] for rest in others), _polynomial(points)],
        weights=[*weights, [Fraction(power == taps - 1) for power in range(taps)]],
        output=[
            [*(point**power for point in points), Fraction(power == tile - 1)]
            for power in range(tile)
        ],
    )


def _polynomial(roots: Sequence[Fraction]) -> list[Fraction]:
    """The monic polynomial with these roots, lowest coefficient first."""
    coefficients, zero = [Fraction(1)], Fraction(0)
    for root in roots:
        pairs = zip([zero, *coefficients], [*coefficients, zero], strict=True)
        coefficients = [lower - root * same for lower, same in pairs]
    return coefficients


def _weight_map(tile: int, taps: int) -> Array:
    """The two-dimensional weight transform, as one matrix on flattened filters."""
    matrix = np.array(transforms(tile, taps).weights, np.float64)
    return np.kron(matrix, matrix).T


def spatial_weights(transformed: Array, tile: int) -> Array:
    """Undo `WinogradWeights`."""
    side = transformed.shape[-1]
    taps = side - tile + 1
    flat: Array = transformed.reshape(-1, side**2) @ np.linalg.pinv(_weight_map(tile, taps))
    return flat.reshape(*transformed.shape[:2], taps, taps)


@dataclass(frozen=True)
class WinogradWeights(Op):
    """Square filters [O, C, r, r] in the Winograd domain, where their side is tile + r - 1."""

    tile: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (weights,) = inputs
        taps = weights.shape[-1]
        require(
            weights.shape[2:] == (taps, taps) and self.tile in tiles_for(taps),
            f"filters {weights} have no Winograd tile of {self.tile}",
        )
        side = self.tile + taps - 1
        return (weights.with_shape((*weights.shape[:2], side, side)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        taps = inputs[0].shape[-1]
        flat = inputs[0].reshape(-1, taps**2) @ _weight_map(self.tile, taps)
        return (flat.reshape(self.infer(types)[0].shape),)
