"""Large dense layers and convs by one level of Strassen, which `layoutc/ops/strassen.py` defines.

    for each pair of A's rows:                     the first launch
        scale each to a largest element from 1 to 2
        write the seven sums of their halves
    for each block of pairs, and pair of panels:   a task of the second
        seven GEMMs, into the thread's scratch space
        add them up to two rows of two panels, undo the scales, and apply the epilogue

So the two rows of a pair share only their rounding, which is small beside each. One that is not
finite takes part as zeros, and comes out as NaN.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from tvm import tirx

from layoutc.codegen.common.conv.winograd_matvec import matvec
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.base import CpuGemm, block_sizes, tile_shapes
from layoutc.codegen.cpu.gemm.epilogue import epilogue_cost
from layoutc.codegen.cpu.gemm.main_loop import MainLoop, PanelProduct
from layoutc.codegen.cpu.gemm.packed_rows import RowProduct, can_equilibrate, copy_row, power_of_two
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.machine import LINE, Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Algorithm, DType, Layout, Node, TensorType
from layoutc.ir.sizes import highest, is_fixed, lowest
from layoutc.ops import Contraction, Conv, MatMul, StrassenWeights
from layoutc.ops.strassen import OF_DATA, OF_PRODUCTS, PRODUCTS
from layoutc.passes.selection import Candidate, Preparation

_ITEMSIZE = 4
_SMALLEST_SIDE = 32  # of a product that could gain by it
_NOT_FINITE = 255  # as a biased exponent
_ZERO, _NAN = constant(0, DType.f32), constant(math.nan, DType.f32)


@dataclass(frozen=True)
class CpuStrassen(CpuGemm):
    """The GEMMs' m counts pairs of rows."""

    name = "strassen"
    ops = (Conv, MatMul)

    @classmethod
    def may_offer(cls, node: Node, machine: Machine) -> bool:
        assert isinstance(node.op, Contraction)
        product = RowProduct.of(node.op, node)
        if not is_fixed(product.n, product.k) or product.k % (2 * LINE):
            return False
        # In every run: with few rows a product waits for its weights, and these are larger.
        is_large = min(lowest(product.m), product.n // 2, product.k // 2) >= _SMALLEST_SIDE
        return is_large and can_equilibrate(node)

    @classmethod
    def candidates(
        cls, op: Contraction, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        if not options.choices.winograd:
            return
        machine, product = options.machine, RowProduct.of(op, node)
        pairs = ceil_div(product.m, 2)
        kernels = [
            cls(machine, tile_m, tile_n, block_m)
            for tile_m, tile_n in tile_shapes(machine, pairs, ceil_div(product.n, 2))
            for block_m in block_sizes(pairs, tile_m)
        ]
        for kernel in options.shortlist(kernels, lambda x: x._cost(product), cls.kind):
            cost = kernel._cost(product) + epilogue_cost(machine, op, node, is_vectorised=True)
            for data, result in product.layouts(options):
                extras, results = epilogue_layouts(node, result)
                offer = kernel.offer([data, product.weights.layout, *extras], results, cost)
                yield kernel._prepared(offer, product)

    def lower(self, op: Contraction, routine: Routine) -> None:
        product = RowProduct.of(op, routine)
        pairs = ceil_div(product.m, 2)
        gemm = self.balanced(pairs)
        blocks = ceil_div(pairs, gemm.block_m)
        sums = gemm._sums_of_data(routine, blocks, product.k // 2)
        row_scales = routine.scratch(TensorType.plain(DType.f32, (pairs, 2)))
        with routine.launch() as code, code.tasks(ceil_div(pairs, self.tile_m)) as (tile,):
            rows = routine.scratch(TensorType.plain(DType.f32, (2, product.k)), per_thread=True)
            first, count = tile * self.tile_m, index(gemm.tiles_per_block)
            block, number = tile // count, tile % count
            with code.loop(tirx.min(index(pairs) - first, self.tile_m)) as pair:
                target = sums.at((block, 0, number * self.tile_m + pair, 0))
                factors = self._scale(code, routine, product, first + pair, rows, row_scales)
                self._add_halves(code, rows, factors, target)

        grid = blocks, ceil_div(product.n, 2 * self.tile_n)
        with routine.launch() as code, code.tasks(*grid) as (block, panels):
            products = gemm._multiply(code, routine, pairs, block, panels, sums)
            first = block * gemm.block_m
            for columns in code.spans(product.n, 2 * self.tile_n, first=panels, count=1):
                with code.loop(tirx.min(index(pairs) - first, index(gemm.block_m))) as pair:
                    totals = self._add_products(code, products.at((0, pair, 0)))
                    self._store(code, routine, product, first + pair, columns, totals, row_scales)

    def _sums_of_data(self, routine: Routine, blocks: int, k: int) -> View:
        """By block, product, pair and k. A task reads its block from front to back."""
        shape = blocks, PRODUCTS, self.block_m * k
        view = routine.scratch(TensorType.plain(DType.f32, shape))
        pairs = Mode(self.tiles_per_block, self.tile_m * k), Mode(self.tile_m, LINE)
        lines = Mode(k // LINE, self.tile_m * LINE), Mode(LINE, 1)
        return replace(view, strides=Strides((*view.strides.axes[:2], pairs, lines)))

    def _scale(
        self, code: Code, routine: Routine, product: RowProduct, pair: Expr, rows: View, undo: View
    ) -> View:
        """Copies a pair's rows, and gives their factors. A last row alone is paired with itself."""
        lanes, k_scales = self.machine.lanes, routine.inputs[-2]
        k_scales = k_scales.merged([product.op.k_axes(k_scales.type.rank)])
        factors = View.local(code, TensorType.plain(DType.f32, (2,)))
        with code.loop(2) as side:
            row = code.let(tirx.min(2 * pair + side, index(product.m - 1)))
            elements = product.row(code, routine.inputs[0], lanes, row)
            exponent = code.let(copy_row(code, elements, k_scales, rows.within(side), lanes))
            # Both the factor and its inverse must be normal. A row of zeros gives exact zeros.
            bounded = code.let(tirx.min(exponent, _NOT_FINITE - 2))
            factors.store(code, [side], power_of_two(_NOT_FINITE - 1 - bounded))
            undo.store(code, (pair, side), power_of_two(bounded))
            with code.when(exponent == _NOT_FINITE):
                undo.store(code, (pair, side), _NAN)
                with code.loop(product.k) as k:
                    rows.store(code, (side, k), _ZERO)
        return factors

    def _add_halves(self, code: Code, rows: View, factors: View, target: View) -> None:
        half = rows.type.shape[1] // 2
        corners = [(side, start) for side in range(2) for start in (0, half)]
        with code.loop(half // LINE) as line:
            for lane in code.vectors(LINE, self.machine.lanes):
                k = line * LINE + lane
                blocks = [code.let(rows[side, at + k] * factors[[side]]) for side, at in corners]
                for number, value in enumerate(_combined(code, OF_DATA, blocks)):
                    target.shifted(lane).store(code, (0, number, 0, line * LINE), value)

    def _multiply(
        self, code: Code, routine: Routine, pairs: int, block: Expr, panels: Expr, sums: View
    ) -> View:
        """Gives the products by number, pair within the block, and column."""
        weights, first = routine.inputs[1], block * self.block_m
        shape = PRODUCTS, highest(self.block_m), self.tile_n
        products = routine.scratch(TensorType.plain(DType.f32, shape), per_thread=True)
        loop = MainLoop(self, code, routine, pairs, block)
        with code.loop(PRODUCTS) as number:
            a, b = sums.at((block, number, 0, 0)), weights.at((panels, number, 0, 0))
            product = PanelProduct(
                a=lambda pair, k: a.shifted(k[1])[0, 0, pair - first, k[0] * LINE],
                b=lambda k, column: b[0, 0, k[0] * LINE + k[1], column],
                n=self.tile_n,
                k_extents=[weights.type.shape[2] // LINE, LINE],
                is_padded=True,
            )
            for tile in loop.multiply_packed(product, b):
                for pair, column, total in tile.elements(code, self.machine.lanes):
                    products.store(code, (number, pair - first, column), total)
        return products

    def _add_products(self, code: Code, products: View) -> View:
        """Gives a pair's two rows of two panels."""
        totals = View.local(code, TensorType.plain(DType.f32, (2, 2 * self.tile_n)))
        for column in code.vectors(self.tile_n, self.machine.lanes):
            terms = [code.let(products[number, 0, column]) for number in range(PRODUCTS)]
            for at, value in enumerate(_combined(code, OF_PRODUCTS, terms)):
                totals.store(code, (at // 2, at % 2 * self.tile_n + column), value)
        return totals

    def _store(
        self,
        code: Code,
        routine: Routine,
        product: RowProduct,
        pair: Expr,
        columns: Span,
        totals: View,
        row_scales: View,
    ) -> None:
        lanes, n_scales = self.machine.lanes, routine.inputs[-1]
        n_scales = n_scales.merged([range(n_scales.type.rank)])
        epilogue = product.epilogue(routine, lanes)

        def place(side: int, _: Expr, column: Expr) -> tuple[Expr, Expr]:
            return 2 * pair + side, columns.start + column

        def total(side: int, _: Expr, column: Expr) -> Expr:
            return totals[side, column]

        for side in range(2):
            for column in code.vectors(columns.size, lanes):
                value = code.let(totals[side, column] * n_scales[[columns.start + column]])
                totals.store(code, (side, column), value * row_scales[pair, side])
            with code.when(index(2 * pair + side) < product.m):
                shape = 1, columns.size
                epilogue.store_tile(code, shape, partial(place, side), partial(total, side))

    def _prepared(self, offer: Candidate, product: RowProduct) -> Candidate:
        op, rank = product.op, product.weights.rank
        weights = StrassenWeights(op.channel_axes(rank)[0], op.k_axes(rank), self.tile_n)
        scales = Layout(weights.order(rank))
        # Only constants are prepared, so no kernel has this name.
        step = Preparation(1, weights, Algorithm("fold"), Layout.plain(4), (scales, scales))
        return replace(offer, op=replace(op, strassen=self.tile_n), prepare=(step,))

    def _cost(self, product: RowProduct) -> float:
        machine, pairs, k = self.machine, ceil_div(product.m, 2), product.k // 2
        panels, blocks = ceil_div(product.n, 2 * self.tile_n), ceil_div(pairs, self.block_m)
        n = panels * self.tile_n
        a_bytes, b_bytes = (PRODUCTS * k * side * _ITEMSIZE for side in (pairs, n))
        packing = pairs * (60 + 4 * k / machine.lanes * 3)
        packing += costs.traffic(machine, product.data.nbytes + a_bytes)
        memory = self.memory_cycles(pairs, n, a_bytes, b_bytes)
        compute = PRODUCTS * self.compute_cycles(pairs, n, k)
        # Both operands are read from front to back, which hides more than `overlapped` expects.
        gemms = (costs.overlapped(compute, memory) + max(compute, memory)) / 2
        adding = pairs * 4 * n / machine.lanes * 4
        return costs.launch(packing, 64) + costs.launch(gemms + adding, blocks * panels)


def _combined(code: Code, matrix: Sequence[Sequence[int]], values: Sequence[Expr]) -> list[Expr]:
    return matvec(code, [list(map(Fraction, row)) for row in matrix], values)
