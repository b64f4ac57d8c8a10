"""The op behind every result whose size depends on which elements are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, DType, Op, TensorType, require


@dataclass(frozen=True)
class Partition(Op):
    """The row-major positions of the true elements and then of the false, and how many are true."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (flags,) = inputs
        require(flags.dtype is DType.bool_, f"{flags} is not boolean")
        return TensorType.plain(DType.i64, (flags.size,)), TensorType.plain(DType.i64, ())

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        flags = np.ravel(inputs[0])
        return np.argsort(~flags, kind="stable"), np.array(np.count_nonzero(flags), np.int64)
