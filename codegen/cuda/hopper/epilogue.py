"""The way of a warp's sums to memory, a chunk at a time.

A chunk goes through shared memory that is the warp's own, so that each thread stores whole vectors
and waits for no other warp. What the formula reads besides is loaded some chunks ahead, and for the
first ones before the main loop. A result whose rows are neighbours is stored as the sums lie.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.conv.statistics import SQUARES, SUMS
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.hopper.chunks import CHUNK_SUMS, WarpChunks, staged_vector, vector_place
from layoutc.codegen.cuda.hopper.warpgroup_tile import WARP_ROWS
from layoutc.codegen.cuda.loops.block import address
from layoutc.codegen.cuda.loops.vectors import (
    Accumulators,
    Vector,
    load,
    store,
    vector_along,
    vector_width,
)
from layoutc.codegen.tir.builder import UNROLLED, Expr, Index, ceil_div
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType

_WORKING_REGISTERS = 40  # for addresses and the formula
_SPLIT_REGISTERS = 32  # for the parts of split-K, as they are added
_MOST_AHEAD = 4  # chunks


@dataclass(frozen=True, eq=False)
class TileOutput:
    """Where C goes. The last two axes of the epilogue's views are rows and columns.

    `locate` gives the index there of a matrix, row and column.
    """

    epilogue: CudaEpilogue
    locate: Callable[[Expr, Expr, Expr], Index] = lambda *index: index

    @property
    def is_row_major(self) -> bool:
        return self.epilogue.result.strides.is_contiguous(-1)


class WarpEpilogue:
    """Of one task. A thread takes a vector of each chunk in each of some turns."""

    def __init__(self, chunks: WarpChunks, output: TileOutput) -> None:
        self._code, self._chunks, self._output = chunks.code, chunks, output
        self._epilogue, dtype = output.epilogue, output.epilogue.result.type.dtype
        self._width = vector_width(dtype, chunks.problem.n) if output.is_row_major else 1
        self._turns = CHUNK_SUMS // self._width
        self._held = [self._registers_for(extra) for extra in self._epilogue.extras]
        self._ahead = self._chunks_ahead()

    def start(self) -> None:
        with self._code.loop(self._ahead, kind=UNROLLED) as chunk:
            self._load_extras(chunk)

    def finish(self) -> None:
        code, chunks, slabs = self._code, self._chunks, self._chunks.tile.slabs
        with code.loop(chunks.count // slabs, kind=UNROLLED) as across:
            moments = Accumulators(code, DType.f64, 2) if self._epilogue.statistics else None
            with code.loop(slabs, kind=UNROLLED) as slab:
                chunk = across * slabs + slab
                with code.when(chunk + self._ahead < chunks.count):
                    self._load_extras(chunk + self._ahead)
                if self._output.is_row_major:
                    chunks.stage(chunk)
                with code.loop(self._turns, kind=UNROLLED) as turn:
                    self._store(chunk, turn)
                if moments:
                    self._add_column(moments, chunk)
            if moments:
                self._store_moments(moments, across * slabs)

    def _registers_for(self, extra: View) -> View:
        """By chunk, turn and place in the vector. A bias is the same in all turns."""
        is_bias = not any(mode.stride != 0 for mode in extra.strides.axes[-2])
        turns = 1 if is_bias and self._output.is_row_major else self._turns
        shape = self._chunks.count, turns, self._width
        return View.local(self._code, TensorType.plain(extra.type.dtype, shape))

    def _chunks_ahead(self) -> int:
        """As many as there are registers for, besides those of the chunk that is being stored."""
        kernel, count = self._chunks.kernel, self._chunks.count
        spare = kernel.consumer_registers - kernel.thread_sums - _WORKING_REGISTERS
        spare -= _SPLIT_REGISTERS if kernel.splits(self._chunks.problem) != 1 else 0
        vectors = [(held.type.shape[1], held.type.dtype.numpy.itemsize) for held in self._held]
        each = sum(turns * ceil_div(self._width * itemsize, 4) for turns, itemsize in vectors)
        return min(max(spare // max(each, 1) - 1, 0), _MOST_AHEAD, count)

    def _load_extras(self, chunk: Expr) -> None:
        code = self._code
        for extra, held in zip(self._epilogue.extras, self._held, strict=True):
            _, turns, _ = held.type.shape
            with code.loop(turns, kind=UNROLLED) as turn:
                vector, is_inside = self._in_result(chunk, turn)
                own = vector_along((chunk, turn, 0), 2, self._width)
                # Without this, nvcc keeps the last task's values alive for the rows past the edge.
                store(code, held, own, [constant(0, held.type.dtype)] * self._width)
                with code.when(is_inside):
                    store(code, held, own, load(code, extra, vector))

    def _store(self, chunk: Expr, turn: Expr) -> None:
        code, chunks, epilogue = self._code, self._chunks, self._epilogue
        staged = staged_vector(*self._place(turn), self._width)
        is_staged = self._output.is_row_major
        sums = chunks.staged(staged) if is_staged else [chunks.sum(chunk, turn)]
        results = View.local(code, epilogue.result.type.with_shape((self._width,)))
        own = vector_along((chunk, turn, 0), 2, self._width)
        extras = [load(code, held, own) for held in self._held]
        for at, (total, *rest) in enumerate(zip(sums, *extras, strict=True)):
            results.store(code, [at], epilogue.apply(code, total, rest))
        (first, *_), is_inside = self._in_result(chunk, turn)
        places = address(epilogue.result, first), address(results, [0])
        code.call(f"lc_store{results.type.nbytes}_if", *places, is_inside)
        if epilogue.statistics:
            values = converted([results[(at,)] for at in range(self._width)], DType.f32)
            counted = [tirx.Select(is_inside, value, constant(0, DType.f32)) for value in values]
            store(code, chunks.staging, staged, counted)

    def _add_column(self, moments: Accumulators, chunk: Expr) -> None:
        """Each lane takes one column of the results, which have replaced the staged sums."""
        code, chunks, lane = self._code, self._chunks, self._code.thread % WARP
        code.call("__syncwarp")
        with code.loop(WARP_ROWS, kind=UNROLLED) as row:
            (value,) = converted(chunks.staged(staged_vector(row, lane, 1)), DType.f64)
            moments.add([value, value * value])

    def _store_moments(self, moments: Accumulators, chunk: Expr) -> None:
        """Each warp of each row of tiles has a slot, even if all its rows lie past the edge."""
        code, chunks, statistics = self._code, self._chunks, self._epilogue.statistics
        assert statistics and self._output.is_row_major
        slot = chunks.task.down * chunks.kernel.tile_warps + chunks.tile.warp
        column = chunks.corner(chunk)[1] + code.thread % WARP
        *_, channel = self._output.locate(chunks.task.matrix, 0, column)
        with code.when(column < chunks.problem.n):
            for moment, total in zip((SUMS, SQUARES), moments.values, strict=True):
                statistics.partial.store(code, (slot, moment, channel), total)

    def _place(self, turn: Expr) -> tuple[Expr, Expr]:
        if self._output.is_row_major:
            return vector_place(self._code, turn, self._width)
        return self._chunks.tile.place(turn)

    def _in_result(self, chunk: Expr, turn: Expr) -> tuple[Vector, Expr]:
        """The thread's vector, and whether it lies within the result."""
        row, column, is_inside = self._chunks.in_matrix(chunk, *self._place(turn))
        locate, matrix = self._output.locate, self._chunks.task.matrix
        return [locate(matrix, row, column + at) for at in range(self._width)], is_inside
