"""The weights of a fast inner product (FIP; Winograd, 1968), which trades multiplications for sums.

    a0 b0 + a1 b1  =  (a0 + b1)(a1 + b0) - a0 a1 - b0 b1

The last two products belong to a row of A and to a column of B, so a GEMM takes each only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Op, TensorType
from layoutc.ops.equilibration import Equilibration

# Of each three runs of k, the first is paired with the second, and the third is multiplied as
# usual. That makes as many additions as multiplications.
RUN = 8
GROUP = 3 * RUN


@dataclass(frozen=True)
class FipWeights(Equilibration, Op):
    """Its fourth result is each column's sum of b0 b1."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        balanced, k_scales, n_scales = super().infer(inputs)
        return balanced, k_scales, n_scales, n_scales

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        balanced, k_scales, n_scales = self.equilibrated(inputs[0])
        batch, n, k = balanced.shape
        # After a ReLU every a0 a1 is positive, and their sum would dwarf the result. Signs undo it.
        flipped = (np.arange(k) % 2 == 1) & (np.arange(k) % GROUP < RUN)
        signs = np.where(flipped, -1, 1).astype(balanced.dtype)
        balanced *= signs
        runs = balanced[..., : k - k % GROUP].reshape(batch, n, -1, 3, RUN)
        offsets = np.einsum("bngr,bngr->bn", runs[..., 0, :], runs[..., 1, :], dtype=np.float64)
        results = balanced, k_scales * signs, n_scales, offsets
        return tuple(map(self.shaped, results, self.infer(types)))
