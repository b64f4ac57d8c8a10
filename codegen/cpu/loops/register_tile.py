"""The one TVM schedule behind every sum: a tile of accumulators that stays in registers.

    for each position in the reduced extents:   the innermost is unrolled, or split and unrolled
        for each row, and each vector of it:    unrolled
            accumulator = combine(accumulator, term(row, column, position))

GEMMs, convolutions, pooling and reductions differ only in the term that they plug in.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import tvm
from tvm import s_tir, te, tirx

from layoutc.codegen.common.combiners import SUM, Combiner
from layoutc.codegen.tir.builder import Code, Expr, Index, Stmt, ceil_div, index
from layoutc.codegen.tir.formulas import dtype_of
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import highest, is_fixed

Term = Callable[[Expr, Expr, Index], Expr]  # of row, column and position in the reduced extents
TileValues = Callable[[Expr, Expr], Expr]  # of row and column

_WHOLE_UNROLL, _PARTIAL_UNROLL = 8, 4
_CHUNK = 1024  # the terms of a long sum that are added in registers


def reduce_tile(
    code: Code,
    shape: tuple[int, int],
    lanes: int,
    extents: Sequence[int],
    term: Term,
    combiner: Combiner = SUM,
    extend: Callable[[Stmt], Stmt] | None = None,
) -> TileValues:
    """Combine `term` over the `extents`, in order, for each row and column of a tile.

    The term is one expression: it may emit no statement, as `code.let` and `lower_formula` do.
    A last vector that would overhang moves back to end at the last column, so that no term is
    taken outside the tile. `extend` may add to the loops.
    """
    dtype = dtype_of(term(index(0), index(0), [index(0)] * len(extents)))
    wide = combiner.accumulator_dtype(dtype, math.prod(extents))
    if wide is dtype:
        return _in_registers(code, shape, lanes, extents, term, combiner, extend)

    # A long sum goes by chunks, and only their totals are added in the wider type.
    totals = View.local(code, TensorType.plain(wide, shape))
    for at in code.tile(*shape, lanes):
        totals.store(code, at, combiner.identity(wide))
    most = list(map(highest, extents))
    axis = next(at for at in range(len(most)) if math.prod(most[at + 1 :]) <= _CHUNK)
    inner, step = extents[axis + 1 :], _CHUNK // math.prod(most[axis + 1 :])
    with code.loops(extents[:axis]) as outer:
        for start, size in _chunks(code, extents[axis], step):
            shifted = partial(_shifted, term, outer, start)
            chunk = _in_registers(code, shape, lanes, [size, *inner], shifted, combiner, extend)
            for at in code.tile(*shape, lanes):
                totals.store(code, at, combiner.combine(totals[at], chunk(*at).astype(wide.value)))
    return lambda row, column: totals[row, column].astype(dtype.value)


def _chunks(code: Code, extent: int, step: int) -> Iterator[tuple[Expr, Expr]]:
    if is_fixed(extent):
        yield from ((span.start, span.size) for span in code.spans(extent, step))
        return
    with code.loop(ceil_div(extent, step)) as number:
        yield number * step, tirx.min(index(extent) - number * step, step)


def _shifted(term: Term, outer: Index, start: Expr, row: Expr, column: Expr, at: Index) -> Expr:
    return term(row, column, [*outer, start + at[0], *at[1:]])


def _in_registers(
    code: Code,
    shape: tuple[int, int],
    lanes: int,
    extents: Sequence[int],
    term: Term,
    combiner: Combiner,
    extend: Callable[[Stmt], Stmt] | None,
) -> TileValues:
    rows, columns = shape
    lanes = min(lanes, columns)
    vectors = ceil_div(columns, lanes)
    looped = {at: n for at, n in enumerate(extents) if type(n) is not int or n != 1}
    axes = {at: te.reduce_axis((index(0), index(n))) for at, n in looped.items()}
    position = [axes[at].var if at in axes else index(0) for at in range(len(extents))]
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
    code.emit(extend(body) if extend else body)

    def read(row: Expr, column: Expr) -> Expr:
        column = index(column)
        is_in_last = column >= columns // lanes * lanes
        moved = tirx.Select(is_in_last, index(-columns % lanes), index(0))
        return accumulators[index(row), column // lanes, column % lanes + moved]

    return read


def _scheduled(tile: Any) -> Any:
    """The reduction outermost, over unrolled rows of vectors."""
    function = te.create_prim_func([tile])
    own = [axis.var for axis in (*tile.op.axis, *tile.op.reduce_axis)]
    read = tile.op.body[0].source[0], *(axis.dom.extent for axis in tile.op.reduce_axis)
    outer = dict.fromkeys(x for part in read for x in tirx.analysis.undefined_vars(part, own))
    function = tirx.PrimFunc([*function.params, *outer], function.body, attrs=function.attrs)

    schedule = s_tir.Schedule(function, enable_check=False)
    block = schedule.get_sblock("tile")
    row, vector, lane, *reduced = schedule.get_loops(block)
    innermost = schedule.get(reduced[-1]).extent
    can_unroll = isinstance(innermost, tirx.IntImm)
    if can_unroll and int(innermost) > _WHOLE_UNROLL:
        factor = max(n for n in range(1, _PARTIAL_UNROLL + 1) if int(innermost) % n == 0)
        reduced[-1:] = schedule.split(reduced[-1], [None, factor])
    schedule.reorder(*reduced, row, vector, lane)
    for loop in (reduced[-1], row, vector) if can_unroll else (row, vector):
        schedule.unroll(loop)
    schedule.vectorize(lane)
    schedule.decompose_reduction(block, reduced[0])

    lower = [s_tir.transform.ConvertBlocksToOpaque(), s_tir.transform.LowerOpaqueBlock()]
    return tvm.ir.transform.Sequential(lower)(schedule.mod)["main"]
