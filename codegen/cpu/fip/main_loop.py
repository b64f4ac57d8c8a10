"""The main loop of a GEMM by the fast inner product, which `layoutc/ops/fip.py` derives.

    for each row of a block:              into the thread's scratch space
        scale it along k as the weights ask, and then to a largest element from 4 to 8
        sum a0 a1 over its pairs
    for each panel of B, and tile of the block:
        C = -(the rows' sums + the columns' sums)
        for each three steps of k:        two FMAs and two additions, in place of three FMAs
            C += (a0 + b1)(a1 + b0) + a2 b2
        undo the scales of C's rows and columns

Each row has a scale of its own, so no result depends on another row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from layoutc.codegen.common.combiners import SUM
from layoutc.codegen.cpu.gemm.base import CpuGemm
from layoutc.codegen.cpu.gemm.main_loop import SumLoop, SumTile
from layoutc.codegen.cpu.gemm.packed_rows import RowElements, copy_row, power_of_two
from layoutc.codegen.cpu.gemm.prefetch import Prefetch
from layoutc.codegen.cpu.loops.lanes import across_lanes
from layoutc.codegen.cpu.machine import LINE, odd_lines
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ops.contraction import FIP_INPUTS
from layoutc.ops.fip import GROUP, RUN, FipWeights

_ZERO = constant(0, DType.f32)


@dataclass(frozen=True, eq=False)
class FipMatrix:
    """The results of `FipWeights` for one matrix: by n and k, by k, by n and by n."""

    weights: View
    k_scales: View
    n_scales: View
    offsets: View

    @classmethod
    def of(cls, routine: Routine, op: FipWeights, at: Expr = 0) -> "FipMatrix":
        """The one `at` a position along the weights' other axes."""
        weights, (k_scales, *by_column) = routine.inputs[1], routine.inputs[-FIP_INPUTS:]
        n_axis, k_axes = op.n_axis, op.k_axes
        batch = [axis for axis in range(weights.type.rank) if axis not in (n_axis, *k_axes)]
        return cls(
            weights.merged([batch, [n_axis], k_axes]).within(at),
            k_scales.merged([batch, k_axes]).within(at),
            *(view.merged([batch, [n_axis]]).within(at) for view in by_column),
        )


class FipLoop:
    """Writes the loops of one block of a product with `m` rows in all: `pack`, then `multiply`."""

    def __init__(
        self, gemm: CpuGemm, code: Code, routine: Routine, m: int, k: int, block: Expr
    ) -> None:
        self._gemm, self._code, self._lanes = gemm, code, gemm.machine.lanes
        self._m, self._k, self._block = m, k, block

        def scratch(dtype: DType, *shape: int) -> View:
            return routine.scratch(TensorType.plain(dtype, (gemm.block_m, *shape)), per_thread=True)

        self._rows, self._exponents = scratch(DType.f32, odd_lines(k)), scratch(DType.i32)
        self._scales, self._offsets = scratch(DType.f32), scratch(DType.f32)

    def pack(self, elements: Callable[[Expr], RowElements], b: FipMatrix) -> None:
        code, first = self._code, self._block * self._gemm.block_m
        count = tirx.min(index(self._m) - first, index(self._gemm.block_m))
        # Two loops, so that the processor overlaps the latencies of several rows.
        with code.loop(count) as row:
            target = self._rows.within(row)
            exponent = copy_row(code, elements(first + row), b.k_scales, target, self._lanes)
            self._exponents.store(code, [row], exponent)
        with code.loop(count) as row:
            self._normalise(row)

    def multiply(self, b: FipMatrix, columns: Span, prefetches: Sequence[Prefetch] = ()) -> SumLoop:
        """Loop over the block's tiles of one panel.

        The tiles share out the `prefetches`, and that of the next panel.
        """
        gemm, code = self._gemm, self._code
        panel = b.weights.at((columns.start, 0))
        lines = ceil_div(self._k * gemm.tile_n, LINE * gemm.tiles_per_block)
        next_panel = Prefetch(panel.buffer, panel.base + self._k * gemm.tile_n, lines, LINE)
        offsets, scales = (view.at([columns.start]) for view in (b.offsets, b.n_scales))
        width = ceil_div(columns.size, self._lanes) * self._lanes
        for rows in gemm.row_tiles(code, self._m, self._block):
            first = code.let(index(rows.start - self._block * gemm.block_m))
            sums = View.local(code, TensorType.plain(DType.f32, (rows.size, width)))
            for row, column in code.tile(rows.size, width, self._lanes):
                start = self._offsets[[first + row]] - offsets.shifted(column)[[0]]
                sums.store(code, (row, column), start)
            shares = [x.for_tile(first // gemm.tile_m) for x in (next_panel, *prefetches)]
            self._accumulate(sums, self._rows.at((first, 0)), panel, shares)
            for row, column in code.tile(rows.size, width, self._lanes):
                total = code.let(sums[row, column] * scales.shifted(column)[[0]])
                sums.store(code, (row, column), total * self._scales[[first + row]])
            yield SumTile(rows, columns.size, partial(_element, sums))

    def _normalise(self, row: Expr) -> None:
        code, lanes = self._code, min(self._lanes, RUN)
        exponent = code.let(self._exponents[[row]])
        # Both the scale and its inverse must be normal numbers. A row of zeros gives exact zeros.
        bounded = code.let(tirx.max(exponent, 3))
        scale = code.let(power_of_two(256 - bounded))
        self._scales.store(code, [row], tirx.Select(exponent > 0, power_of_two(bounded - 2), _ZERO))

        def scaled(k: Expr) -> Expr:
            value = code.let(self._rows[row, k] * scale)
            self._rows.store(code, (row, k), value)
            return value

        total = code.local([RUN], "float32")
        for lane in code.vectors(RUN, lanes):
            code.store(total, [lane], _ZERO)
        with code.loop(self._k // GROUP) as group:
            for lane in code.vectors(RUN, lanes):
                a0, a1, _ = (scaled(group * GROUP + run * RUN + lane) for run in range(3))
                code.store(total, [lane], total[index(lane)] - a0 * a1)
        for lane in code.vectors(self._k % GROUP, lanes):
            scaled(self._k // GROUP * GROUP + lane)
        offset = across_lanes(code, lambda _, lane: total[index(lane)], RUN, lanes, SUM)
        self._offsets.store(code, [row], offset)

    def _accumulate(self, sums: View, a: View, panel: View, prefetches: Sequence[Prefetch]) -> None:
        code, (rows, width), groups = self._code, sums.type.shape, self._k // GROUP

        def add(row: Expr, column: Expr, x: Expr, y: Expr) -> None:
            sums.store(code, (row, column), x * y + sums[row, column])

        def b(k: Expr, column: Expr) -> Expr:
            return panel.shifted(column)[0, k]

        with code.loop(groups) as group, code.loop(RUN) as step:
            for prefetch in prefetches:
                for fetch in prefetch.at_step(group * RUN + step, groups * RUN):
                    code.emit(fetch)
            k0, k1, k2 = (group * GROUP + run * RUN + step for run in range(3))
            for row, column in code.tile(rows, width, self._lanes):
                add(row, column, a[row, k0] + b(k1, column), a[row, k1] + b(k0, column))
            for row, column in code.tile(rows, width, self._lanes):
                add(row, column, a[row, k2], b(k2, column))
        if self._k % GROUP:
            with code.loop(self._k, start=groups * GROUP) as k:
                for row, column in code.tile(rows, width, self._lanes):
                    add(row, column, a[row, k], b(k, column))


def _element(view: View, *position: Expr) -> Expr:
    return view[position]
