"""Scaling weights to one magnitude, for products that add numbers of different rows or columns.

Such a sum rounds away its smaller term, however much that would have mattered (Brent, 1970).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Axes, DType, TensorType, require

_LARGEST_EXPONENT = 100
_SAMPLED_COLUMNS = 64


@dataclass(frozen=True)
class Equilibration:
    """Matrices whose columns lie along the `n_axis`, with k running through the `k_axes`.

    An op on them first gives the weights equilibrated, and the scales along k and along n whose
    product with those is the weights again. Scales are powers of two, their negatives, or 0.
    """

    n_axis: int
    k_axes: Axes

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (weights,) = inputs
        axes = self.n_axis, *self.k_axes
        require(
            weights.dtype is DType.f32 and len({*axes} & {*range(weights.rank)}) == len(axes),
            f"{weights} are no float32 matrices along the axes {axes}",
        )

        def reduced(axes: Axes) -> TensorType:
            shape = (1 if axis in axes else size for axis, size in enumerate(weights.shape))
            return weights.with_shape(tuple(shape))

        return reduced(()), reduced((self.n_axis,)), reduced(self.k_axes)

    def suits(self, weights: Array) -> bool:
        """Whether they are finite and dense.

        Rounding follows a row's largest term, so a weight that is zero does not keep its input out
        of a result. That would matter to a matrix that selects, or is made of blocks.
        """
        step = max(weights.shape[self.n_axis] // _SAMPLED_COLUMNS, 1) | 1
        sample = weights[(slice(None),) * self.n_axis + (slice(None, None, step),)]
        if not (weights.size and np.isfinite(weights).all()):
            return False
        balanced, k_scales, n_scales = self.equilibrated(sample)
        is_live = (k_scales != 0) & (n_scales != 0)
        return bool(np.sum(is_live & (np.abs(balanced) < 1 / 32)) < np.sum(is_live) / 4)

    def equilibrated(self, weights: Array) -> tuple[Array, Array, Array]:
        """Matrices [batch, n, k] with a mean magnitude near 1 along both axes, and their scales."""
        n, k = weights.shape[self.n_axis], math.prod(weights.shape[axis] for axis in self.k_axes)
        matrices = weights.transpose(self.order(weights.ndim)).reshape(-1, n, k)
        magnitudes = np.abs(matrices)
        rough = _powers_of_two(magnitudes.mean(axis=2, keepdims=True))
        k_scales = _powers_of_two(_inverse(rough).swapaxes(1, 2) @ magnitudes / n)
        n_scales = _powers_of_two(magnitudes @ _inverse(k_scales).swapaxes(1, 2) / k)
        balanced = np.multiply(matrices, _inverse(n_scales), out=magnitudes)
        balanced *= _inverse(k_scales)
        return balanced, k_scales, n_scales

    def order(self, rank: int) -> Axes:
        """The batch's axes, n, and then k."""
        batch_axes = (axis for axis in range(rank) if axis not in (self.n_axis, *self.k_axes))
        return (*batch_axes, self.n_axis, *self.k_axes)

    def shaped(self, matrices: Array, type: TensorType) -> Array:
        """From [batch, n, k] back to the axes of the weights."""
        order = self.order(type.rank)
        return matrices.reshape([type.shape[axis] for axis in order]).transpose(np.argsort(order))


def _powers_of_two(magnitudes: Array) -> Array:
    """The nearest, or 0 for 0."""
    _, exponents = np.frexp(magnitudes * math.sqrt(0.5))
    exponents = np.clip(exponents, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    powers: Array = np.ldexp(np.sign(magnitudes), exponents)
    return powers


def _inverse(scales: Array) -> Array:
    inverse: Array = np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)
    return inverse
