"""Split-K within one launch.

    every split stores its part of a tile, straight from its registers, and bumps the tile's counter
    the last to arrive adds all the parts, its own too, in the order of the splits

Which block comes last varies from run to run, but the order of the sum does not. No block waits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx

from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ROLLED, SERIAL, UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import usual

_WIDTH = 4  # sums in one access
_MOST_SUMS_IN_FLIGHT = 128


def arrives_last(
    code: Block, counters: View, tile: Expr, splits: Expr, by_warp: bool = False
) -> Expr:
    """Whether this block is the last of a tile's, and so sees all that they stored until here.

    Every thread of the block must call it. The last block leaves the counter at zero.
    With `by_warp`, here and below, a tile is one warp's, and that warp stands for the block.
    """
    is_last = View.local(code, TensorType.plain(DType.i32, ()))
    is_last.store(code, (), code.index(0))
    code.call("__syncwarp" if by_warp else "__syncthreads")
    with code.when(tirx.EQ(code.thread % WARP if by_warp else code.thread, 0)):
        last = code.index(splits - 1)
        earlier = tirx.call_extern("int32", "lc_count_arrival", address(counters, [tile]), last)
        is_last.store(code, (), tirx.EQ(code.opaque(earlier), last).astype("int32"))
    if by_warp:
        code.call("__syncwarp")  # a vote orders no memory
    vote = ("__any_sync", -1) if by_warp else ("__syncthreads_or",)
    return tirx.NE(code.opaque(tirx.call_extern("int32", *vote, is_last[()])), 0)


@contextmanager
def last_split(
    code: Block,
    routine: Routine,
    sums: View,
    *,
    tile: Expr,
    tiles: int,
    split: Expr,
    splits: int,
    room: int,
    by_warp: bool = False,
) -> Iterator[None]:
    """Code for the one block that has a tile's total in `sums`. `room` is for all the parts."""
    if splits == 1:
        yield
        return
    dtype, vectors = sums.type.dtype, sums.type.size // _WIDTH
    parts, counters = routine.scratch(TensorType.plain(dtype, (room,))), routine.counters(tiles)
    own, threads = sums.merged([range(sums.type.rank)]), WARP if by_warp else code.threads

    def place(split: Expr, vector: Expr) -> Expr:
        """Neighbouring threads lie side by side."""
        at = ((tile * splits + split) * vectors + vector) * threads + code.thread % threads
        return address(parts, [at * _WIDTH])

    has_total = View.local(code, TensorType.plain(DType.bool_, ()))
    has_total.store(code, (), tirx.const(True, "bool"))
    with code.when(code.index(splits) > 1):
        with code.loop(vectors, kind=UNROLLED) as vector:
            code.call("lc_store16", place(split, vector), address(own, [vector * _WIDTH]))
        has_total.store(code, (), arrives_last(code, counters, tile, splits, by_warp))
        with code.when(has_total[()]):
            with code.loop(sums.type.size, kind=UNROLLED) as at:
                own.store(code, [at], constant(0, dtype))
            # Unrolled, the loads of many large parts would spill.
            kind = SERIAL if usual(splits) * sums.type.size <= _MOST_SUMS_IN_FLIGHT else ROLLED
            with code.loop(splits, kind=kind) as other, code.loop(vectors, kind=UNROLLED) as vector:
                part = View.local(code, TensorType.plain(dtype, (_WIDTH,)))
                code.call("lc_load16_l2", address(part, [0]), place(other, vector))
                for lane in range(_WIDTH):
                    at = vector * _WIDTH + lane
                    own.store(code, [at], own[at,] + part[lane,])
    with code.when(has_total[()]):
        yield
