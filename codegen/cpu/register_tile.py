"""The one schedule behind every reduction: a tile of accumulators that stays in registers.

Matrix products, convolutions, pooling and reductions differ only in the term that they plug in.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from layoutc.codegen.code import SERIAL, Buffer, Code, Expr, Stmt, ceil_div, index
from layoutc.codegen.cpu.machine import CACHE_LINE
from layoutc.codegen.formulas import constant, maximum, minimum
from layoutc.ir import DType
from layoutc.ops.reduce import ReduceKind, identity

Term = Callable[[Expr, Expr, Sequence[Expr]], Expr]  # of row, column and position in the depth
Tile = Callable[[Expr, Expr], Expr]  # of row and column

_WHOLE_UNROLL, _PARTIAL_UNROLL = 8, 4
_PREFETCH_TO_L2 = 2


@dataclass(frozen=True)
class Combiner:
    combine: Callable[[Expr, Expr], Expr]
    kind: ReduceKind

    def identity(self, dtype: DType) -> Expr:
        return constant(identity(self.kind, dtype), dtype)


SUM = Combiner(operator.add, "sum")
PRODUCT = Combiner(operator.mul, "product")
MAX = Combiner(maximum, "max")
MIN = Combiner(minimum, "min")
COMBINERS = {"sum": SUM, "mean": SUM, "product": PRODUCT, "max": MAX, "min": MIN}


@dataclass(frozen=True, eq=False)
class Prefetch:
    """Elements to fetch a little at a time while a tile computes."""

    buffer: Buffer
    start: Expr
    count: int


def reduce_tile(
    code: Code,
    shape: tuple[int, int],
    lanes: int,
    depth: Sequence[int],
    term: Term,
    combiner: Combiner = SUM,
    prefetch: Prefetch | None = None,
) -> Tile:
    """Combine `term` over the `depth`, in order, for each row and column of a tile.

    A last vector that would overhang moves back to end at the last column, so that no term is
    taken outside the tile.
    """
    rows, columns = shape
    lanes = min(lanes, columns)
    vectors = ceil_div(columns, lanes)
    axes = {at: te.reduce_axis((index(0), index(n))) for at, n in enumerate(depth) if n > 1}
    position = [axes[at].var if at in axes else index(0) for at in range(len(depth))]
    reducer = te.comm_reducer(
        lambda a, b: combiner.combine(a, b), lambda dtype: combiner.identity(DType(str(dtype)))
    )

    def element(row: Expr, vector: Expr, lane: Expr) -> Expr:
        first = tirx.min(vector * lanes, columns - lanes) if columns % lanes else vector * lanes
        over = list(axes.values()) or te.reduce_axis((index(0), index(1)))
        return reducer(term(row, first + lane, position), over)

    tile = te.compute([index(n) for n in (rows, vectors, lanes)], element, name="tile")
    function = _scheduled(tile)
    accumulators, body = function.params[0], function.body
    code.emit(tirx.AllocBuffer(accumulators))
    code.emit(_with_prefetch(body, prefetch) if prefetch else body)

    def read(row: Expr, column: Expr) -> Expr:
        moved = tirx.Select(
            index(column) >= columns // lanes * lanes, index(-columns % lanes), index(0)
        )
        return accumulators[index(row), index(column) // lanes, index(column) % lanes + moved]

    return read


def _scheduled(tile: Any) -> Any:
    """The reduction outermost, over unrolled rows of vectors."""
    function = te.create_prim_func([tile])
    own = [axis.var for axis in (*tile.op.axis, *tile.op.reduce_axis)]
    outer = tirx.analysis.undefined_vars(tile.op.body[0].source[0], own)
    function = tirx.PrimFunc([*function.params, *outer], function.body, attrs=function.attrs)

    schedule = s_tir.Schedule(function, enable_check=False)
    block = schedule.get_sblock("tile")
    row, vector, lane, *depth = schedule.get_loops(block)
    innermost = int(schedule.get(depth[-1]).extent)
    if innermost > _WHOLE_UNROLL:
        factor = max(n for n in range(1, _PARTIAL_UNROLL + 1) if innermost % n == 0)
        depth[-1:] = schedule.split(depth[-1], [None, factor])
    schedule.reorder(*depth, row, vector, lane)
    for loop in (depth[-1], row, vector):
        schedule.unroll(loop)
    schedule.vectorize(lane)
    schedule.decompose_reduction(block, depth[0])

    lower = [s_tir.transform.ConvertBlocksToOpaque(), s_tir.transform.LowerOpaqueBlock()]
    return tvm.ir.transform.Sequential(lower)(schedule.mod)["main"]


def _with_prefetch(body: Stmt, prefetch: Prefetch) -> Stmt:
    """Spread the prefetches evenly over the steps of the reduction's rolled loops."""
    loops: list[Any] = []
    tvm_ffi.structural_walk(body, (tirx.For, loops.append))
    loops = [loop for loop in loops if loop.kind == SERIAL]
    if not loops:
        return body
    steps = math.prod(int(loop.extent) for loop in loops)
    step = reduce(lambda outer, loop: outer * loop.extent + loop.loop_var, loops[::-1], index(0))
    stride = ceil_div(prefetch.count, steps)
    line = CACHE_LINE * 8 // tvm.DataType(str(prefetch.buffer.dtype)).bits
    fetches = [
        _fetch(prefetch.buffer[prefetch.start + step * stride + at])
        for at in range(0, stride, line)
    ]

    def extend(loop: Any) -> Any:
        if not loop.loop_var.same_as(loops[0].loop_var):
            return loop
        extended = tirx.stmt_seq(*fetches, loop.body)
        return tirx.For(loop.loop_var, loop.min, loop.extent, SERIAL, extended)

    return tvm_ffi.structural_map(body, (tirx.For, extend))


def _fetch(element: Expr) -> Stmt:
    for_reading, is_data = 0, 1
    flags = (tirx.const(flag, "int32") for flag in (for_reading, _PREFETCH_TO_L2, is_data))
    address = tirx.address_of(element)
    return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", address, *flags))
