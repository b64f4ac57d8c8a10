"""Means along an axis, and a formula that reads them, as one op."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, DType, Formula, Op, TensorType, require
from layoutc.ops.elementwise import Elementwise, broadcast_shape
from layoutc.ops.reduce import Reduce


@dataclass(frozen=True)
class Normalisation(Op):
    """Layer norm, RMS norm and their like, over inputs that broadcast against each other.

    Each of the `terms` is averaged along the axis, and its mean is one more argument of the later
    terms and of the final `formula`. So RMS norm has the term x0 * x0, and is x0 / sqrt(x1).
    """

    axis: int
    terms: tuple[Formula, ...]
    formula: Formula

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        arguments = list(inputs)
        for term in self.terms:
            (averaged,) = Elementwise(term).infer(arguments)
            require(averaged.dtype is DType.f32, f"{term} is {averaged.dtype}, and not f32")
            arguments += Reduce((self.axis,), "mean").infer([averaged])
        return Elementwise(self.formula).infer(arguments)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        shape = broadcast_shape([array.shape for array in inputs])
        arrays = list(inputs)
        dtypes = [type.dtype for type in types] + [DType.f32] * len(self.terms)
        for term in self.terms:
            averaged = np.broadcast_to(term.evaluate(dtypes, arrays), shape)
            arrays.append(averaged.mean(self.axis, keepdims=True))
        return (np.broadcast_to(self.formula.evaluate(dtypes, arrays), shape),)
