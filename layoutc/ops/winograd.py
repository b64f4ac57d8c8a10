"""Winograd's minimal filtering F(m, r), derived by Toom-Cook interpolation in exact rationals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce

import numpy as np

from layoutc.ir import Array, Op, Shape, TensorType, require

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
    return [side - taps + 1 for side in POINTS if side > taps > 1]


@cache
def transforms(tile: int, taps: int) -> Transforms:
    if taps == 1:
        return Transforms([[Fraction(1)]], [[Fraction(1)]], [[Fraction(1)]])
    return toom_cook(tile, taps, [Fraction(point) for point in POINTS[tile + taps - 1]])


def toom_cook(tile: int, taps: int, points: Sequence[Fraction]) -> Transforms:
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


def common_tiles(sizes: Shape) -> list[int]:
    """The tiles that suit every axis of a filter. Along one with a single tap there are none."""
    each = [tiles_for(taps) for taps in sizes if taps != 1]
    return [tile for tile in each[0] if all(tile in own for own in each)] if each else []


def filter_sizes(sides: Shape, tile: int) -> Shape:
    """Of a filter whose transform has these sides."""
    return tuple(side if side == 1 else side - tile + 1 for side in sides)


def _weight_map(tile: int, sizes: Shape) -> Array:
    """The weight transform along all axes, as one matrix on flattened filters."""
    matrices: list[Array] = [np.array(transforms(tile, x).weights, np.float64) for x in sizes]
    return reduce(np.kron, matrices).T


def spatial_weights(transformed: Array, tile: int) -> Array:
    """Undo `WinogradWeights`."""
    sizes = filter_sizes(transformed.shape[2:], tile)
    inverse = np.linalg.pinv(_weight_map(tile, sizes))
    flat: Array = transformed.reshape(-1, len(inverse)) @ inverse
    return flat.reshape(*transformed.shape[:2], *sizes)


@dataclass(frozen=True)
class WinogradWeights(Op):
    """Filters [O, C, ...] in the Winograd domain, where r > 1 taps become tile + r - 1."""

    tile: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (weights,) = inputs
        require(
            self.tile in common_tiles(weights.shape[2:]),
            f"filters {weights} have no Winograd tile of {self.tile}",
        )
        sides = (1 if taps == 1 else self.tile + taps - 1 for taps in weights.shape[2:])
        return (weights.with_shape((*weights.shape[:2], *sides)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        (weights,), shape = inputs, self.infer(types)[0].shape
        # Positions come out as the outermost axis, as they lie in the GEMMs' panels.
        matrix = _weight_map(self.tile, weights.shape[2:])
        by_position = matrix.T @ weights.reshape(-1, len(matrix)).T
        return (np.moveaxis(by_position.reshape(*shape[2:], *shape[:2]), (-2, -1), (0, 1)),)
