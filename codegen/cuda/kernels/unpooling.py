"""The gradient of pooling.

A thread takes one vector of the result, and sums over the windows that reach it. So nothing is
scattered, and no atomics are needed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from layoutc.codegen.common.unpooling import overlaps, unpool_term
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import Vector, reduce_vector, store, vectors
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.ir import Node
from layoutc.ops import Unpool
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaUnpooling(CudaKernel):
    """Gathers from the pooled gradient, in any layout."""

    name = "unpooling"
    ops = (Unpool,)

    @classmethod
    def candidates(cls, op: Unpool, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        instructions = 10 * node.output.type.size * math.prod(overlaps(op.windows))
        cost = costs.streaming(options.machine, costs.bytes_of(node), instructions)
        for layout in options.layouts(node.output.type):
            yield cls(options.machine).offer([layout] * len(node.inputs), [layout], cost)

    def lower(self, op: Unpool, routine: Routine) -> None:
        (result,), windows = routine.outputs, overlaps(op.windows)

        def terms(vector: Vector, number: Index) -> list[Expr]:
            return [unpool_term(op, routine.inputs, index, number) for index in vector]

        with launch(routine) as code:
            for vector in vectors(code, result.type):
                own = partial(terms, vector)
                sums = reduce_vector(code, result.type.dtype, len(vector), windows, own)
                store(code, result, vector, sums)
