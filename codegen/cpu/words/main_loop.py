"""The GEMM's main loop over words, whose register tile is written in whole vectors.

An instruction's lanes are not those of its operands, so no schedule of scalars says it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from layoutc.codegen.cpu.gemm.base import CpuGemm, pieces
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct
from layoutc.codegen.cpu.gemm.prefetch import Prefetch
from layoutc.codegen.cpu.loops.register_tile import TileValues
from layoutc.codegen.cpu.words.dots import DotProduct
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div, index
from layoutc.codegen.tir.formulas import constant

_TILE_OVERHEAD = 25
_MOST_ROWS, _MOST_GATHERED_ROWS = 14, 8


@dataclass(frozen=True, eq=False)
class SparseSteps:
    """Further steps of one word, from `first` to `stop`, for some `columns` of a tile.

    Each is at some `k`, and has an A of its own, by row and k, or a B, by step and column.
    """

    first: Expr
    stop: Expr
    columns: range
    k: Callable[[Expr], Index]
    a: Callable[[Expr, Index], Expr] | None = None
    b: Callable[[Expr, Expr], Expr] | None = None

    def applied_to(self, product: PanelProduct, step: Expr) -> PanelProduct:
        if b := self.b:
            return replace(product, b=lambda _, column: b(step, column))
        return replace(product, a=self.a or product.a)


# Of a panel, a tile's rows, and the first column of each of its vectors.
SparseStepsOf = Callable[[Code, Expr, Span, range], Iterator[SparseSteps]]


class WordLoop(MainLoop):
    """A product's last k counts words. Each tile takes the `sparse` steps after its others."""

    def __init__(
        self,
        gemm: CpuGemm,
        dot: DotProduct,
        code: Code,
        routine: Routine,
        m: int,
        block: Expr,
    ) -> None:
        super().__init__(gemm, code, routine, m, block)
        self._dot = dot
        self.sparse: Callable[[Span, range], Iterator[SparseSteps]] | None = None

    def _tile(
        self, rows: Span, product: PanelProduct, prefetches: Sequence[Prefetch]
    ) -> TileValues:
        code, lanes, depth = self._code, self._lanes, self._dot.depth
        width = ceil_div(product.n, lanes) * lanes
        sums = code.local([rows.size * width], self._dot.sums.value)
        for first in range(0, rows.size * width, lanes):
            zeros = tirx.Broadcast(constant(0, self._dot.sums), lanes)
            code.store(sums, [_ramp(first, lanes)], zeros)

        def step(ks: Sequence[Index], own: PanelProduct, columns: range) -> None:
            for row in range(rows.size):
                left = [tirx.Broadcast(own.a(rows.start + row, k), lanes) for k in ks]
                for column in columns:
                    count = lanes if product.is_padded else min(lanes, product.n - column)
                    right = [_filled(own.b(k, _ramp(column, count)), count, lanes) for k in ks]
                    place = _ramp(row * width + column, lanes)
                    total = self._dot.accumulate(code, tirx.BufferLoad(sums, [place]), left, right)
                    code.store(sums, [place], total)

        *taps, words = product.k_extents
        extents, vectors = [*taps, words // depth], range(0, width, lanes)
        with code.loops(extents) as k:
            number = sum(at * math.prod(extents[axis + 1 :]) for axis, at in enumerate(k))
            for prefetch in prefetches:
                share = prefetch.for_tile(self._tile_number(rows))
                for fetch in share.at_step(number, math.prod(extents)):
                    code.emit(fetch)
            step([[*k[:-1], k[-1] * depth + word] for word in range(depth)], product, vectors)
        for sparse in self.sparse(rows, vectors) if self.sparse else ():
            with code.loop(sparse.stop, start=sparse.first) as at:
                step([sparse.k(at)], sparse.applied_to(product, at), sparse.columns)
        return lambda row, column: sums[index(row * width + column)]


def word_tiles(dot: DotProduct, m: int, n: int, gathers_rows: bool) -> Iterator[tuple[int, int]]:
    """The tiles that fit the registers, and are worth trying."""
    machine = dot.machine
    widest = min(4, ceil_div(n, machine.lanes))
    for vectors in range(min(2, widest), widest + 1):  # one alone leaves the loop waiting for loads
        spare = dot.depth * (vectors + 1) + dot.temporaries + 2 * (machine.registers > 16)
        most = _MOST_GATHERED_ROWS if gathers_rows else _MOST_ROWS
        tallest = min((machine.registers - spare) // vectors, most, m)
        for rows in range(max(min(tallest - 2, 7), 1), tallest + 1):
            yield rows, vectors * machine.lanes


def word_cycles(gemm: CpuGemm, dot: DotProduct, m: int, n: int, words: int) -> float:
    """For a product of these sizes, with its operands in cache."""
    total = 0.0
    for rows, down in pieces(m, gemm.tile_m):
        for columns, across in pieces(n, gemm.tile_n):
            step = step_cycles(dot, rows, ceil_div(columns, dot.machine.lanes))
            total += down * across * (words / dot.depth * step + _TILE_OVERHEAD)
    return total


def step_cycles(dot: DotProduct, rows: int, vectors: int) -> float:
    """A step is bound by the multipliers, by all the vector ports, its weights, or latency."""
    machine, sums, loads = dot.machine, rows * vectors, dot.depth * (rows + vectors)
    multiplying = max(sums * dot.multiplications, loads) / machine.vector_ports
    issuing = sums * (dot.multiplications + dot.additions) / machine.integer_ports
    streaming = 1.5 * dot.depth * vectors * machine.lanes * 4 / machine.l2_rate
    latency = 2 if dot.additions else 1.1 * machine.fma_latency
    return max(multiplying, issuing, streaming, latency) + 0.15 * loads + 0.2


def _ramp(first: int, lanes: int) -> Expr:
    return index(first) if lanes == 1 else tirx.Ramp(index(first), index(1), lanes)


def _filled(words: Expr, count: int, lanes: int) -> Expr:
    """A whole vector, whose further lanes repeat the first."""
    if count == 1:
        return tirx.Broadcast(words, lanes)
    picks = [tirx.const(lane if lane < count else 0, "int32") for lane in range(lanes)]
    return words if count == lanes else tirx.Shuffle([words] * ceil_div(lanes, count), picks)
