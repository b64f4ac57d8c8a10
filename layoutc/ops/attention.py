"""A product, a softmax and another product, as one op."""

from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.ir import Array, Formula, Op, TensorType
from layoutc.ops.matmul import MatMul
from layoutc.ops.reduce import Softmax


@dataclass(frozen=True)
class Attention(Op):
    """Queries [..., M, K], keys [..., K, N] and values [..., N, V] give [..., M, V].

    `epilogue` scales and masks the scores, as that of a `MatMul` would, with the further inputs.
    """

    epilogue: Formula

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        queries, keys, values, *extras = inputs
        (scores,) = MatMul(epilogue=self.epilogue).infer([queries, keys, *extras])
        return MatMul().infer([scores, values])

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        queries, keys, values, *extras = inputs
        first, first_types = MatMul(epilogue=self.epilogue), [*types[:2], *types[3:]]
        scores = first.evaluate([queries, keys, *extras], first_types)
        (type,) = first.infer(first_types)
        (weights,) = Softmax((type.rank - 1,)).evaluate(scores, [type])
        return MatMul().evaluate([weights, values], [type, types[2]])
