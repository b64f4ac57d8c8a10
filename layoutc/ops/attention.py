"""A product, a softmax and another product, as one op."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from layoutc.ir import Arg, Array, Formula, Op, TensorType, require
from layoutc.ops.matmul import MatMul
from layoutc.ops.reduce import Softmax
from layoutc.ops.strided import StridedView, ViewFields


@dataclass(frozen=True)
class Attention(Op):
    """Queries [..., M, K], keys [..., K, N] and values [..., N, V] give [..., M, V].

    `epilogue` scales and masks the scores, as that of a `MatMul` would, with the further inputs.
    `output_epilogue` is that of the second product, and both products are `mixed` alike.
    With `views`, one for each input, the operands are those views of the inputs.
    If it `zeroes_nan`, weights that are NaN count as 0, as those of a row with no key to see.
    """

    epilogue: Formula
    output_epilogue: Formula = field(default=Arg(0), kw_only=True)
    mixed: bool | Literal["bf16"] = field(default=False, kw_only=True)
    views: tuple[ViewFields, ...] = field(default=(), kw_only=True)
    zeroes_nan: bool = field(default=False, kw_only=True)

    @property
    def products(self) -> tuple[MatMul, MatMul]:
        first = MatMul(epilogue=self.epilogue, mixed=self.mixed)
        return first, MatMul(epilogue=self.output_epilogue, mixed=self.mixed)

    def views_of(self, inputs: Sequence[TensorType]) -> list[StridedView]:
        if not self.views:
            return [StridedView.whole(type.shape) for type in inputs]
        require(len(self.views) == len(inputs), "there must be one view for each input")
        return [StridedView(*fields) for fields in self.views]

    def operands(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return list(map(StridedView.type_of, self.views_of(inputs), inputs))

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (queries, keys, values, *extras), (first, second) = self.operands(inputs), self.products
        (scores,) = first.infer([queries, keys, *extras])
        return second.infer([scores, values])

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        if self.views:
            inputs = list(map(StridedView.read, self.views_of(types), inputs))
        (queries, keys, values, *extras), types = inputs, self.operands(types)
        (first, second), first_types = self.products, [*types[:2], *types[3:]]
        scores = first.evaluate([queries, keys, *extras], first_types)
        (type,) = first.infer(first_types)
        (weights,) = Softmax((type.rank - 1,)).evaluate(scores, [type])
        if self.zeroes_nan:
            weights = np.where(np.isnan(weights), 0, weights)
        return second.evaluate([weights, values], [type, types[2]])
