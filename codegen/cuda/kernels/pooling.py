"""Pooling and local response normalisation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.common.combiners import FIRST, MAX, SUM
from layoutc.codegen.common.windows import inverse_count, normalisation, place_if_equal, tap_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import (
    Index,
    Pack,
    load,
    packs,
    reduce_pack,
    store,
    working_dtype,
)
from layoutc.codegen.kernel.layout_options import axes_inward
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.formulas import converted, lower_formula
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node
from layoutc.ops import LRN, Pool, PoolWithPlaces, Window
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Pooling(CudaKernel):
    name = "pooling"
    ops = (Pool, LRN)

    @classmethod
    def candidates(cls, op: Pool | LRN, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        taps = sum(type.size for type in node.types) * math.prod(op.sizes)
        for data in menu.types(node.inputs[0].type):
            moves_packs = all(op.windows[axis] == Window() for axis in axes_inward(data)[-1:])
            instructions = taps * (3 if moves_packs else 10)
            cost = costs.streaming(menu.machine, costs.bytes_of(node), instructions)
            yield cls(menu.machine).offer([data.layout], [data.layout] * len(node.types), cost)

    def lower(self, op: Pool | LRN, routine: Routine) -> None:
        (data,), (result, *places) = routine.inputs, routine.outputs
        with launch(routine) as code:
            for pack in packs(code, result.type):
                pooled = _pooled(code, op, data, pack)
                store(code, result, pack, converted(pooled, data.type.dtype))
                if isinstance(op, PoolWithPlaces):
                    first = _places(code, op, data, pack, pooled)
                    for index, place in zip(pack, converted(first, op.place_dtype), strict=True):
                        places[0].store(code, index, place)


def _places(code: Block, op: Pool, data: View, pack: Pack, maxima: Sequence[Expr]) -> list[Expr]:
    checked = [axis for axis, window in enumerate(op.windows) if any(window.pads)]

    def terms(tap: Index) -> list[Expr]:
        seen = [tap_index(op.windows, index, tap) for index in pack]
        values = load(code, data, seen, MAX.identity(data.type.dtype), checked)
        return [place_if_equal(op, tap, *pair) for pair in zip(values, maxima, strict=True)]

    return reduce_pack(code, DType.i32, len(pack), op.sizes, terms, FIRST)


def _pooled(code: Block, op: Pool | LRN, data: View, pack: Pack) -> list[Expr]:
    combiner = MAX if isinstance(op, Pool) and op.kind == "max" else SUM
    shape, dtype = data.type.shape, working_dtype(data.type.dtype)
    checked = [axis for axis, window in enumerate(op.windows) if any(window.pads)]

    def terms(tap: Index) -> list[Expr]:
        seen = [tap_index(op.windows, index, tap) for index in pack]
        values = load(code, data, seen, combiner.identity(data.type.dtype), checked)
        return [value * value for value in values] if isinstance(op, LRN) else values

    totals = reduce_pack(code, dtype, len(pack), op.sizes, terms, combiner)
    if isinstance(op, LRN):
        pairs = zip(load(code, data, pack), totals, strict=True)
        return [lower_formula(code, normalisation(op), pair) for pair in pairs]
    if op.kind == "max":
        return totals
    return [
        x * inverse_count(op, shape, dtype, i, checked) for x, i in zip(totals, pack, strict=True)
    ]
