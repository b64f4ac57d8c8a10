"""One level of Strassen's algorithm: a product of 2×2 blocks in seven products, and not eight.

A's blocks are its even and odd rows by the halves of k. B's are those halves by its even and odd
panels of columns. Each matrix below takes or gives four blocks in the order 11, 12, 21, 22.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, DType, Op, TensorType, require
from layoutc.ops.equilibration import Equilibration

PRODUCTS = 7
# fmt: off
OF_DATA = (
    (1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (-1, 0, 1, 0),
    (0, 1, 0, -1),
)
OF_WEIGHTS = (
    (1, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, -1), (-1, 0, 1, 0), (0, 0, 0, 1), (1, 1, 0, 0),
    (0, 0, 1, 1),
)
OF_PRODUCTS = (
    (1, 0, 0, 1, -1, 0, 1), (0, 0, 1, 0, 1, 0, 0), (0, 1, 0, 1, 0, 0, 0), (1, -1, 1, 0, 0, 1, 0),
)
# fmt: on


@dataclass(frozen=True)
class StrassenWeights(Equilibration, Op):
    """Its first result is the seven sums of B's blocks: [pairs of panels, 7, k / 2, `panel`]."""

    panel: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        weights, k_scales, n_scales = super().infer(inputs)
        n, k = n_scales.size, k_scales.size
        require(
            self.panel > 0 and k % 2 == 0 and n * k == weights.size,
            f"{weights} is not one matrix with an even k, to cut into panels of {self.panel}",
        )
        shape = -(-n // (2 * self.panel)), PRODUCTS, k // 2, self.panel
        return TensorType.plain(weights.dtype, shape), k_scales, n_scales

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        (balanced,), *scales = self.equilibrated(inputs[0])
        n, k = balanced.shape
        padded = np.pad(balanced, ((0, -n % (2 * self.panel)), (0, 0)))
        blocks = padded.reshape(-1, 2, self.panel, 2, k // 2).transpose(0, 3, 1, 4, 2)
        sums = np.array(OF_WEIGHTS, balanced.dtype) @ blocks.reshape(len(blocks), 4, -1)
        type, *scale_types = self.infer(types)
        return sums.reshape(type.shape), *map(self.shaped, scales, scale_types)

    def restored(self, sums: Array, k_scales: Array, n_scales: Array) -> Array:
        """The weights that its results came from."""
        pairs, _, half, _ = sums.shape
        blocks = np.linalg.pinv(OF_WEIGHTS) @ sums.reshape(pairs, PRODUCTS, -1)
        matrix = blocks.reshape(pairs, 2, 2, half, self.panel).transpose(0, 2, 4, 1, 3)
        scales = k_scales * n_scales.astype(np.float64)
        type = TensorType.plain(DType.f32, scales.shape)
        weights: Array = scales * self.shaped(matrix.reshape(-1, 2 * half)[: n_scales.size], type)
        return weights
