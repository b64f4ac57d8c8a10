"""The operands of a MatMul of any rank, as a batch of matrices."""

import math
from collections.abc import Sequence

from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType


def as_matrices(routine: Routine) -> tuple[View, View, list[Sequence[int]]]:
    """Both factors by batch, row and column, and the axes of the result that those stand for."""
    result = routine.outputs[0].type
    data, weights = (
        x.stretched((*result.shape[:-2], *x.type.shape[-2:])) for x in routine.inputs[:2]
    )
    batches, _ = batches_and_rows(weights.type, result)
    first_row_axis, last = 0 if batches == 1 else result.rank - 2, result.rank - 1
    groups: list[Sequence[int]] = [range(first_row_axis), range(first_row_axis, last), [last]]
    return data.merged(groups), weights.merged([groups[0], [last - 1], [last]]), groups


def batches_and_rows(weights: TensorType, result: TensorType) -> tuple[int, int]:
    """If all batches share the weights, they are one tall matrix."""
    *batch, rows, _ = result.shape
    is_shared = math.prod(weights.shape[:-2]) == 1
    return (1, math.prod(batch) * rows) if is_shared else (math.prod(batch), rows)
