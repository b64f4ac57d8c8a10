"""The operands of a MatMul of any rank, as a batch of matrices."""

import math
from collections.abc import Sequence
from dataclasses import replace

from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, TensorType


def as_matrices(routine: Routine) -> tuple[View, View, list[Sequence[int]]]:
    """A as [batch, m, k], B as [batch, k, n], and the result's axes that batch, m and n span."""
    result = routine.outputs[0].type
    a, b = (x.stretched((*result.shape[:-2], *x.type.shape[-2:])) for x in routine.inputs[:2])
    # A product may read only a corner of B, whose strides are then those of the whole.
    b = replace(
        b, type=replace(b.type, shape=(*b.type.shape[:-2], a.type.shape[-1], result.shape[-1]))
    )
    batch, _ = batch_and_m(b.type, result)
    last = result.rank - 1
    first_row_axis = 0 if batch == 1 else last - 1
    batch_axes = range(first_row_axis)
    groups: list[Sequence[int]] = [batch_axes, range(first_row_axis, last), [last]]
    return a.merged(groups), b.merged([batch_axes, [last - 1], [last]]), groups


def batch_and_m(weights: TensorType, result: TensorType) -> tuple[int, int]:
    """If the whole batch shares the weights, it is one tall matrix."""
    *batch, m, _ = result.shape
    is_shared = math.prod(weights.shape[:-2]) == 1
    return (1, math.prod(batch) * m) if is_shared else (math.prod(batch), m)


def transposed(rank: int) -> Layout:
    """Column-major matrices."""
    return Layout((*range(rank - 2), rank - 1, rank - 2))
