"""One block's queries against its stretch of the keys."""

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tvm import tirx

from layoutc.codegen.cuda.attention.softmax import (
    OnlineSoftmax,
    across_lanes,
    larger,
    scale_of,
    without_divisions,
)
from layoutc.codegen.cuda.attention.tiling import AttentionTiling
from layoutc.codegen.cuda.attention.weights import WarpWeights, multiply
from layoutc.codegen.cuda.gemm.operand import GemmOperand, TileCopy, await_copies, commit_copies
from layoutc.codegen.cuda.gemm.problem import Access
from layoutc.codegen.cuda.gemm.swizzle import swizzled
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.gpu import VECTOR_BYTES, WARP
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.vectors import load
from layoutc.codegen.tir.builder import UNROLLED, Expr, Index, ceil_div
from layoutc.codegen.tir.formulas import constant, lower_formula
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Arg, DType
from layoutc.ir.sizes import is_fixed


class QueryTile:
    """The queries from row `top` of one `matrix` of the batch, and the values from column `left`.

    After `attend`, each warp has its rows' weighted sums of values in `outputs`, and their maxima
    and sums of weights in `softmax`.
    """

    def __init__(
        self,
        code: Block,
        tiling: AttentionTiling,
        inputs: Sequence[View],
        matrix: Index,
        corner: tuple[Expr, Expr],
    ) -> None:
        self._code, self._tiling, (self._top, self._left) = code, tiling, corner
        problem = self._problem = tiling.problem
        instruction = self._instruction = problem.instruction
        operands = problem.queries, problem.keys, problem.values, *problem.masks
        self._queries, self._keys, self._values, *self._masks = (
            matrix_of(operand.within(source), matrix)
            for operand, source in zip(operands, inputs, strict=True)
        )
        self.warp_top = code.thread // WARP * tiling.warp_m
        self._weights = WarpWeights.of(code, instruction, tiling.warp_m, tiling.tile_n)
        self.outputs = WarpTile.of(code, instruction, tiling.warp_m, tiling.tile_v, (False, True))
        self._rows = self.outputs.by_row.type.shape[0]
        scale = scale_of(problem.op.epilogue)
        self._epilogue = Arg(0) if scale else without_divisions(problem.op.epilogue)
        self.softmax = OnlineSoftmax(code, self._rows, scale or 1, problem.op.zeroes_nan)

    def attend(self, split: Expr) -> None:
        """The values land while the scores are computed, and the next keys while those are used."""
        code, tiling, problem, tile_n = self._code, self._tiling, self._problem, self._tiling.tile_n
        first = split * tiling.key_tiles
        count = tiling.key_tiles
        if tiling.splits != 1:
            count = code.let(tirx.min(code.index(ceil_div(problem.n, tile_n) - first), count))

        queries = self._fetched_queries()
        key_copy, keys = self._stream(self._keys, problem.key_access, tiling.k_pitch, 0)
        value_copy, values = self._stream(
            self._values.merged([[1], [0]]), problem.value_access, tiling.v_pitch, self._left
        )
        key_copy.start(keys, first * tile_n)
        with code.loop(count) as turn:
            first_key = (first + turn) * tile_n
            self._land(key_copy, keys)
            value_copy.start(values, first_key)
            with self._unless_idle():
                scores = self._scores(queries, keys, first_key)
                self._weigh(scores)
                self._weights.take(scores)
            self._land(value_copy, values)
            with code.when(turn + 1 < count):
                key_copy.start(keys, first_key + tile_n)
            with self._unless_idle():
                self._weights.multiply(self.outputs, values)
        self._await_copies()  # the first ones, if there were no keys

        with code.loop(self._rows, kind=UNROLLED) as row:
            total = across_lanes(
                code, self.softmax.sums[row,], self.outputs.row_lanes, operator.add
            )
            self.softmax.sums.store(code, [row], total)

    def _fetched_queries(self) -> View:
        """This warp's, which are there by the time that the first keys are."""
        code, tiling, problem = self._code, self._tiling, self._problem
        shape = tiling.tile_m, tiling.k_pitch
        tile = swizzled(code, self._instruction.dtypes.operand, shape)
        access = problem.query_access
        operand = GemmOperand(self._queries, problem.m, problem.head, access, lambda *at: at)
        copy = TileCopy(code, operand, self._instruction, shape, self._top)
        copy.start(tile, 0)
        copy.finish(tile)
        return tile.at((self.warp_top, 0))

    def _stream(self, source: View, access: Access, rows: int, top: Expr) -> tuple[TileCopy, View]:
        """The copy of `source[row, key]` and its tile, with zeros past the end of either axis."""
        code, instruction, tile_n = self._code, self._instruction, self._tiling.tile_n
        is_keys = source is self._keys
        extent = self._problem.head if is_keys else self._problem.width
        source = replace(source, type=source.type.with_shape((extent, self._problem.n)))
        checked = [0] if extent % rows != 0 or extent == 0 else []
        end = extent + rows if checked else extent  # so that no row is taken for the last
        operand = GemmOperand(source, end, self._problem.n, access, lambda *at: at, checked)
        # Without ldmatrix, a fragment is 32 bytes from each of four lines.
        is_scalar = instruction.name == "tf32" and access.is_transposed != is_keys
        unit, dtype = VECTOR_BYTES * (2 if is_scalar else 1), instruction.dtypes.operand
        if access.is_transposed:
            tile = swizzled(code, dtype, (tile_n, rows), unit).merged([[1], [0]])
        else:
            tile = swizzled(code, dtype, (rows, tile_n), unit)
        return TileCopy(code, operand, instruction, (rows, tile_n), top), tile

    def _land(self, copy: TileCopy, tile: View) -> None:
        """After this the tile is whole, and every warp is done with the other."""
        copy.finish(tile)
        self._await_copies()
        self._code.barrier()

    def _await_copies(self) -> None:
        commit_copies(self._code, self._instruction)
        await_copies(self._code, self._instruction, 0)

    @contextmanager
    def _unless_idle(self) -> Iterator[None]:
        """A warp with no queries only helps to copy."""
        tiling, m = self._tiling, self._problem.m
        is_full = is_fixed(m) and -m % tiling.tile_m < tiling.warp_m
        with self._code.when(*([] if is_full else [self._top + self.warp_top < m])):
            yield

    def _scores(self, queries: View, keys: View, first_key: Expr) -> WarpTile:
        code, tiling, problem = self._code, self._tiling, self._problem
        transposed = False, not problem.key_access.is_transposed
        tile = WarpTile.of(code, self._instruction, tiling.warp_m, tiling.tile_n, transposed)
        multiply(tile, queries, self._weights.in_column_order(keys.merged([[1], [0]])), tiling.k)
        if self._epilogue != Arg(0):
            self._apply_epilogue(tile, first_key)
        if problem.n % tiling.tile_n != 0:
            scores, nothing = tile.by_row, constant(-math.inf, DType.f32)
            with (
                code.when(code.index(first_key) + tiling.tile_n > problem.n),
                code.loops(scores.type.shape, UNROLLED) as (row, own),
            ):
                is_there = first_key + self._weights.key(tile.column(own)) < problem.n
                scores.store(code, (row, own), tirx.Select(is_there, scores[row, own], nothing))
        return tile

    def _apply_epilogue(self, tile: WarpTile, first_key: Expr) -> None:
        code, problem, scores, run = self._code, self._problem, tile.by_row, tile.runs[1]
        shape = problem.m, problem.n
        masks = [replace(x, type=x.type.with_shape(shape)) for x in self._masks]
        with code.loop(scores.type.shape[1] // run, kind=UNROLLED) as number:
            owns = [number * run + at for at in range(run)]
            keys = [first_key + self._weights.key(tile.column(own)) for own in owns]

            def read(mask: View, query: Expr) -> list[Expr]:
                fill = constant(0, mask.type.dtype)
                return load(code, mask, [(query, key) for key in keys], fill, checked=[1])

            shared = {mask: read(mask, 0) for mask in masks if not mask.strides.axes[0]}
            with code.loop(self._rows, kind=UNROLLED) as row:
                query = tirx.min(self._top + self.warp_top + tile.row(row), problem.m - 1)
                operands = [shared.get(mask) or read(mask, query) for mask in masks]
                for own, *rest in zip(owns, *operands, strict=True):
                    score = lower_formula(code, self._epilogue, [scores[row, own], *rest])
                    scores.store(code, (row, own), score)

    def _weigh(self, tile: WarpTile) -> None:
        """Turn the scores into weights, and bring the outputs so far to the same scale."""
        code, scores, outputs = self._code, tile.by_row, self.outputs.by_row
        columns = scores.type.shape[1]
        with code.loop(self._rows, kind=UNROLLED) as row:
            largest = scores[row, 0]
            for own in range(1, columns):
                largest = larger(largest, scores[row, own])
            largest = across_lanes(code, code.let(largest), tile.row_lanes, larger)
            correction = self.softmax.raise_maximum(row, largest)
            with code.loop(outputs.type.shape[1], kind=UNROLLED) as own:
                outputs.store(code, (row, own), outputs[row, own] * correction)
            with code.loop(columns, kind=UNROLLED) as own:
                scores.store(code, (row, own), self.softmax.weight(row, scores[row, own]))


def matrix_of(tensor: View, matrix: Index) -> View:
    """One of the batch. An axis of size 1 ignores its index, and so broadcasts."""
    type = tensor.type.with_shape(tensor.type.shape[-2:])
    return replace(tensor.at((*matrix, 0, 0)), type=type, strides=Strides(tensor.strides.axes[-2:]))
