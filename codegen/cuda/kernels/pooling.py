"""Pooling and local response normalisation.

A thread takes one vector of the result, and combines its taps in registers. A max pool that
training needs then goes over the taps again, to find where each maximum was.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.combiners import FIRST, MAX
from layoutc.codegen.common.pooling import (
    argmax_term,
    lrn_formula,
    pool_combiner,
    pool_term,
    pooled,
)
from layoutc.codegen.common.windows import padded_axes, tap_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import (
    Vector,
    load,
    reduce_vector,
    store,
    vectors,
    working_dtype,
)
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.formulas import converted, lower_formula
from layoutc.codegen.tir.strides import major_to_minor
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node
from layoutc.ops import LRN, Pool, PoolWithPlaces, Window
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaPooling(CudaKernel):
    """Reads its windows in place, in any layout."""

    name = "pooling"
    ops = (Pool, LRN)

    @classmethod
    def candidates(
        cls, op: Pool | LRN, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        taps = sum(type.size for type in node.types) * math.prod(op.sizes)
        for data in options.types(node.inputs[0].type):
            moves_vectors = all(op.windows[axis] == Window() for axis in major_to_minor(data)[-1:])
            instructions = taps * (3 if moves_vectors else 10)
            cost = costs.streaming(options.machine, costs.bytes_of(node), instructions)
            yield cls(options.machine).offer([data.layout], [data.layout] * len(node.types), cost)

    def lower(self, op: Pool | LRN, routine: Routine) -> None:
        (data,), (result, *argmax) = routine.inputs, routine.outputs
        with launch(routine) as code:
            for vector in vectors(code, result.type):
                values = _pooled(code, op, data, vector)
                store(code, result, vector, converted(values, data.type.dtype))
                if isinstance(op, PoolWithPlaces):
                    taps = converted(_argmax(code, op, data, vector, values), op.place_dtype)
                    for index, tap in zip(vector, taps, strict=True):
                        argmax[0].store(code, index, tap)


def _argmax(
    code: Block, op: Pool, data: View, vector: Vector, maxima: Sequence[Expr]
) -> list[Expr]:
    checked = padded_axes(op.windows)

    def terms(tap: Index) -> list[Expr]:
        seen = [tap_index(op.windows, index, tap) for index in vector]
        values = load(code, data, seen, MAX.identity(data.type.dtype), checked)
        return [argmax_term(op, tap, *pair) for pair in zip(values, maxima, strict=True)]

    return reduce_vector(code, DType.i32, len(vector), op.sizes, terms, FIRST)


def _pooled(code: Block, op: Pool | LRN, data: View, vector: Vector) -> list[Expr]:
    combiner = pool_combiner(op)
    shape, dtype = data.type.shape, working_dtype(data.type.dtype)
    checked = padded_axes(op.windows)

    def terms(tap: Index) -> list[Expr]:
        seen = [tap_index(op.windows, index, tap) for index in vector]
        values = load(code, data, seen, combiner.identity(data.type.dtype), checked)
        return [pool_term(op, value) for value in values]

    totals = reduce_vector(code, dtype, len(vector), op.sizes, terms, combiner)
    if isinstance(op, LRN):
        pairs = zip(load(code, data, vector), totals, strict=True)
        return [lower_formula(code, lrn_formula(op), pair) for pair in pairs]
    return [pooled(op, shape, at, total, checked) for at, total in zip(vector, totals, strict=True)]
