"""Winograd's minimal filtering F(m, 3), derived by Toom-Cook interpolation in exact rationals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from layoutc.ir import Array, Op, TensorType, require

TAPS = 3

# The finite interpolation points of each tile size; infinity is always the last point.
# For m = 4, mixing 1/2 and -2 errs less than the symmetric ±2 (Barabasz et al.).
POINTS = {
    2: ("0", "1", "-1"),
    4: ("0", "1", "-1", "1/2", "-2"),
    6: ("0", "1", "-1", "2", "-2", "1/2", "-1/2"),
}

Matrix = list[list[Fraction]]


@dataclass(frozen=True)
class Transforms:
    """m outputs of a filter g over data d are `output @ ((weights @ g) * (input @ d))`."""

    input: Matrix
    weights: Matrix
    output: Matrix


@cache
def transforms(tile: int) -> Transforms:
    points = [Fraction(point) for point in POINTS[tile]]
    others = [[other for other in points if other != point] for point in points]
    # Lagrange's denominators go to the weights, where they cost nothing at run time.
    weights = [
        [point**power / math.prod(point - other for other in rest) for power in range(TAPS)]
        for point, rest in zip(points, others, strict=True)
    ]
    return Transforms(
        input=[*([*_polynomial(rest), Fraction(0)] for rest in others), _polynomial(points)],
        weights=[*weights, [Fraction(power == TAPS - 1) for power in range(TAPS)]],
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


def _weight_map(tile: int) -> Array:
    """The two-dimensional weight transform, as one matrix on flattened filters."""
    matrix = np.array(transforms(tile).weights, np.float64)
    return np.kron(matrix, matrix).T


def spatial_weights(transformed: Array, tile: int) -> Array:
    """Undo `WinogradWeights`."""
    flat: Array = transformed.reshape(-1, (tile + TAPS - 1) ** 2) @ np.linalg.pinv(
        _weight_map(tile)
    )
    return flat.reshape(*transformed.shape[:2], TAPS, TAPS)


@dataclass(frozen=True)
class WinogradWeights(Op):
    """3×3 filters [O, C, 3, 3] in the Winograd domain: [O, C, tile + 2, tile + 2]."""

    tile: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (weights,) = inputs
        require(self.tile in POINTS, f"Winograd tiles are {list(POINTS)}, not {self.tile}")
        require(weights.shape[2:] == (TAPS, TAPS), f"{weights} are not 3×3 filters")
        side = self.tile + TAPS - 1
        return (weights.with_shape((*weights.shape[:2], side, side)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        flat = inputs[0].reshape(-1, TAPS * TAPS) @ _weight_map(self.tile)
        return (flat.reshape(self.infer(types)[0].shape),)
