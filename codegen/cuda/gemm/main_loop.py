"""The matrix product behind dense layers, and implicit and Winograd convolution.

A block keeps a tile of sums in registers, while tiles of both factors stream through a ring of
stages in shared memory. Kernels plug in where the factors lie and where the sums go.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from layoutc.codegen.common.combiners import LONGEST_FLOAT32_SUM
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import Epilogue
from layoutc.codegen.cuda.gemm.operand import Access, Factor
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile, factor_dtype, pack_depth
from layoutc.codegen.cuda.gpu import PACK_BYTES, WARP, CudaKernel, Gpu, Precision
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import (
    Index,
    Pack,
    load,
    pack_along,
    pack_width,
    reduce_pack,
    store,
)
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ops import Contraction

_STAGES, _PACKS_PER_STEP = 3, 4
_SPLITS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
_LONGEST_SPLIT = 2 * LONGEST_FLOAT32_SUM  # the terms that one accumulator takes
_REGISTERS = 65536  # of a multiprocessor

# The rows and columns of a block, and its warps down and across.
_SMALL_TILES = (128, 32, 4, 1), (128, 16, 4, 1), (64, 64, 2, 2), (32, 128, 1, 4), (32, 64, 1, 2)
_NARROWEST = 16  # it loads too much for what it multiplies, so it is only for products as narrow
_SCALAR_TILES = (128, 128, 4, 2), (128, 64, 4, 1), (64, 128, 2, 2), *_SMALL_TILES
_TENSOR_TILES = (128, 128, 2, 2), (128, 64, 2, 2), (64, 128, 2, 2), *_SMALL_TILES


def precision_of(op: Contraction, gpu: Gpu) -> Precision:
    """In a float16 library, a layer that float16 cannot hold falls back on TF32."""
    return "fp16" if op.mixed else "fp32" if gpu.precision == "fp32" else "tf32"


@dataclass(frozen=True)
class Product:
    """So many `batches` of `rows` by `columns` sums, each of `depth` products."""

    batches: int
    rows: int
    columns: int
    depth: int
    precision: Precision
    left: Access = Access.PACKS
    right: Access = Access.PACKS


@dataclass(frozen=True, eq=False)
class Destination:
    """`locate` gives the index of a batch, row and column in the epilogue, or in a plain view."""

    sink: Epilogue | View
    locate: Callable[[Expr, Expr, Expr], Index]
    along_columns: bool = True  # whether columns are neighbours there

    def store(self, code: Block, batch: Expr, pack: Pack, sums: list[Expr]) -> list[Expr]:
        places = [self.locate(batch, *index) for index in pack]
        if isinstance(self.sink, Epilogue):
            return self.sink.store(code, places, sums)
        store(code, self.sink, places, sums)
        return sums

    def width(self, columns: int) -> int:
        view = self.sink.result if isinstance(self.sink, Epilogue) else self.sink
        return pack_width(view.type.dtype, columns) if self.along_columns else 1


@dataclass(frozen=True)
class Gemm(CudaKernel):
    """With several `splits`, each sums a stretch of the depth, and a second launch adds them."""

    rows: int
    columns: int
    warps_down: int
    warps_across: int
    splits: int

    @classmethod
    def best(cls, gpu: Gpu, product: Product, *fields: Any, may_split: bool = True) -> Self:
        steps = ceil_div(product.depth, _step_depth(product))
        fewest = ceil_div(steps, _LONGEST_SPLIT // _step_depth(product))
        counts = [fewest, *(count for count in _SPLITS if count > fewest)] if may_split else [1]
        kernels = [
            cls(gpu, *tile, splits, *fields)
            for tile in (_SCALAR_TILES if product.precision == "fp32" else _TENSOR_TILES)
            for splits in counts
            if (splits - 1) * ceil_div(steps, splits) < steps
            if tile[1] > _NARROWEST or product.columns <= _NARROWEST
        ]
        return min(kernels, key=lambda kernel: kernel.product_cost(product, 0))

    def multiply(
        self,
        routine: Routine,
        product: Product,
        factors: Callable[[Expr], tuple[Factor, Factor]],
        destination: Destination,
    ) -> None:
        """`factors` gives those of one batch."""
        first = destination
        if self.splits > 1:
            shape = self.splits * product.batches, product.rows, product.columns
            partial = routine.scratch(TensorType.plain(DType.f32, shape))
            first = Destination(partial, lambda *index: index)
        with launch(routine, self._threads) as code, code.tasks(*self._grid(product)) as task:
            code.resident = self._resident  # or ptxas may spill for blocks that would not fit
            split, batch, down, across = task
            corner = down * self.rows, across * self.columns
            sums = self._accumulate(code, product, factors(batch), split, corner)
            tile = self._spill(code, sums, first.along_columns)
            self._drain(code, product, tile, first, split * product.batches + batch, corner)
        if isinstance(first.sink, View) and first is not destination:
            self._add_splits(routine, product, first.sink, destination)

    @property
    def _threads(self) -> int:
        return self.warps_down * self.warps_across * WARP

    @property
    def _warp_shape(self) -> tuple[int, int]:
        return self.rows // self.warps_down, self.columns // self.warps_across

    def _warp_corner(self, code: Block) -> tuple[Expr, Expr]:
        warp, (rows, columns) = code.thread // WARP, self._warp_shape
        return warp // self.warps_across * rows, warp % self.warps_across * columns

    def _grid(self, product: Product) -> tuple[int, int, int, int]:
        tiles = ceil_div(product.rows, self.rows), ceil_div(product.columns, self.columns)
        return self.splits, product.batches, *tiles

    def _steps(self, product: Product) -> int:
        return ceil_div(product.depth, self.splits * _step_depth(product))

    def _accumulate(
        self, code: Block, product: Product, factors: tuple[Factor, ...], split: Expr, corner: Index
    ) -> WarpTile:
        steps, depth, heights = (
            self._steps(product),
            _step_depth(product),
            (self.rows, self.columns),
        )
        dtype, padding = factor_dtype(product.precision), pack_depth(product.precision)
        rings = [code.shared(dtype, (_STAGES, height, depth), padding) for height in heights]

        def fetch(step: Expr) -> None:
            with code.when(code.index(step) < steps):
                for factor, ring, height, first in zip(
                    factors, rings, heights, corner, strict=True
                ):
                    start = first, (split * steps + step) * depth
                    factor.fetch(code, ring.within(step % _STAGES), (height, depth), start)
            code.call("lc_commit")

        sums = WarpTile.of(code, product.precision, *self._warp_shape)
        with code.loop(_STAGES - 1) as step:
            fetch(step)
        with code.loop(steps) as step:
            code.call("lc_await", _STAGES - 2)
            code.barrier()  # this step's tiles are whole, and the last step's are free
            fetch(step + _STAGES - 1)
            left, right = (
                ring.within(step % _STAGES).at((first, 0))
                for ring, first in zip(rings, self._warp_corner(code), strict=True)
            )
            sums.multiply(left, right, depth)
        return sums

    def _spill(self, code: Block, sums: WarpTile, along_columns: bool) -> View:
        """The block's sums in shared memory, lying as the result does, so that stores coalesce."""
        code.recycle_shared()
        if along_columns:
            tile = code.shared(DType.f32, (self.rows, self.columns), padding=8)
        else:
            tile = code.shared(DType.f32, (self.columns, self.rows), padding=4).merged([[1], [0]])
        sums.spill(tile.at(self._warp_corner(code)))
        code.barrier()
        return tile

    def _drain(
        self, code: Block, product: Product, tile: View, to: Destination, batch: Expr, corner: Index
    ) -> None:
        (top, left), width = corner, to.width(product.columns)
        epilogue = to.sink if isinstance(to.sink, Epilogue) and to.sink.has_statistics else None
        order = 1 if to.along_columns else -1
        with code.shared_out([self.rows, self.columns // width][::order]) as digits:
            row, column = digits[::order][0], digits[::order][1] * width
            with code.when(top + row < product.rows, left + column < product.columns):
                own = pack_along((row, column), 1, width)
                pack = pack_along((top + row, left + column), 1, width)
                results = to.store(code, batch, pack, load(code, tile, own))
                if epilogue:
                    store(code, tile, own, results)
        if epilogue:
            code.barrier()
            with (
                code.shared_out([self.columns]) as (column,),
                code.when(left + column < product.columns),
                epilogue.tallying(code, top // self.rows, to.locate(batch, 0, left + column)[1:]),
                code.loop(self.rows) as row,
                code.when(top + row < product.rows),
            ):
                epilogue.count(code, [tile[row, column]])

    def _add_splits(
        self, routine: Routine, product: Product, partial: View, destination: Destination
    ) -> None:
        width = destination.width(product.columns)
        extents = product.batches, product.rows, product.columns // width
        with launch(routine) as code, code.items(extents) as (batch, row, number):
            pack = pack_along((row, number * width), 1, width)

            def terms(split: Index) -> list[Expr]:
                return load(code, partial, [(split[0] * product.batches + batch, *x) for x in pack])

            sums = reduce_pack(code, DType.f32, width, [self.splits], terms)
            destination.store(code, batch, pack, sums)

    def product_cost(self, product: Product, memory: float) -> float:
        """`memory` is the time to read and write each operand once, which the product hides."""
        gpu, blocks, steps = self.machine, math.prod(self._grid(product)), self._steps(product)
        step, lone_step = self._step_cycles(product)
        draining = self.rows * self.columns / 16
        queued = ceil_div(blocks, gpu.multiprocessors)
        busy = queued * (steps * step + draining)
        waiting = steps * max(lone_step, costs.LATENCY / (_STAGES - 1)) + 2 * costs.LATENCY
        waves = ceil_div(queued, self._resident)
        cost = costs.LAUNCH + max(busy, waves * (waiting + draining), memory) + 0.1 * busy
        if self.splits > 1:
            sums = product.batches * product.rows * product.columns
            cost += costs.streaming(gpu, 2 * 4 * self.splits * sums)
        return cost

    @property
    def _resident(self) -> int:
        """The blocks that a multiprocessor holds at once."""
        rings = _STAGES * (self.rows + self.columns) * (_PACKS_PER_STEP + 1) * PACK_BYTES
        shared = max(rings, 4 * self.rows * (self.columns + 8))
        registers = self.rows * self.columns + 112 * self._threads
        return max(min(self.machine.shared_bytes // shared, _REGISTERS // registers), 1)

    def _step_cycles(self, product: Product) -> tuple[float, float]:
        """For one step of one block: with others to fill its gaps, and alone."""
        gpu, warps = self.machine, self._threads // WARP
        products = self.rows * self.columns * _step_depth(product)
        arithmetic = products / gpu.multiply_rate(product.precision)
        # Shared memory gives 128 bytes a cycle, and a scalar tile's loads are broadcasts.
        reading = warps * sum(self._warp_shape) * (1.3 if product.precision == "fp32" else 0.5)
        fetches = sum(
            rows
            * access.value
            * (1 if access is Access.PACKS else pack_depth(product.precision) / 4)
            for rows, access in ((self.rows, product.left), (self.columns, product.right))
        )
        issuing = fetches * _PACKS_PER_STEP / WARP / 2
        nbytes = (self.rows + self.columns) * _PACKS_PER_STEP * PACK_BYTES
        step = max(arithmetic, reading, nbytes * gpu.multiprocessors / gpu.l2_rate) + issuing
        return step, 1.25 * step * max(4 / warps, 1)


def _step_depth(product: Product) -> int:
    return _PACKS_PER_STEP * pack_depth(product.precision)
