"""The main loop of the fused kernels, whose warps are specialised as in Lavin and Gray's.

    producers, for each k-block of channels:   a thread takes one tile and a few channels
        V = Bᵀ d B, in registers
        for each two rows of positions:   store them in the next stage of a ring
    consumers, for each k-block, and each two rows of positions:   a warp takes one position
        start to copy the warp's own filters for a later step
        M += V × U

A k-block is a whole sector of each pixel. All its positions would not fit shared memory twice over,
which is why a stage holds only two rows of them. Turing has no `cp.async`, and consumers have no
registers for a copy to wait in, so there the producers copy the filters too.
"""

import math
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cuda.gemm.operand import GemmOperand, TileCopy, await_copies, commit_copies
from layoutc.codegen.cuda.gemm.problem import Access
from layoutc.codegen.cuda.gemm.swizzle import swizzled
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.vectors import store, vector_along
from layoutc.codegen.cuda.winograd.fused_shape import (
    FMA_PADDING,
    PRODUCERS,
    ROWS_PER_STAGE,
    FusedBlockShape,
)
from layoutc.codegen.cuda.winograd.ring import StageRing
from layoutc.codegen.cuda.winograd.transforms import (
    read_tile,
    transform_inputs,
)
from layoutc.codegen.tir.builder import ROLLED, Expr, Index, ceil_div, unflatten
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View


@dataclass(frozen=True, eq=False)
class FusedMainLoop:
    """Of the block that starts at tile `top` and filter `left`."""

    code: Block
    shape: FusedBlockShape
    problem: WinogradProblem
    top: Expr
    left: Expr

    def write(self, data: View, weights: View) -> list[WarpTile]:
        """Gives a consumer's sums, for each step of a k-block."""
        code, shape = self.code, self.shape
        ring = StageRing(code, shape.stages, self._stages_of(shape.m), self._stages_of(shape.n))
        transposed = not shape.instruction.tensor_cores
        sums = [
            WarpTile.of(code, shape.instruction, shape.m, shape.n, (transposed, transposed))
            for _ in range(shape.steps)
        ]
        with code.when(code.thread < PRODUCERS), ring.as_producer():
            self._produce(data, weights, ring)
        with code.when(code.thread >= PRODUCERS), ring.as_consumer():
            self._consume(weights, ring, sums)
        return sums

    def _produce(self, data: View, weights: View, ring: StageRing) -> None:
        """Tiles past the last repeat it, since their sums are dropped."""
        code, shape, problem = self.code, self.shape, self.problem
        width = shape.producer_channels
        row, number = unflatten(code.thread, [shape.m, shape.k // width])
        tile = tirx.min(self.top + row, problem.tiles - 1)
        corner = [code.let(code.index(at)) for at in problem.output_corner(tile)]
        firsts = range(0, shape.consumer_warps, PRODUCERS // WARP)
        served = [x + code.thread // WARP for x in firsts] if shape.instruction.is_turing else []
        copies = [(ring.filters.within(warp), self._filter_copy(weights, warp)) for warp in served]

        with code.loop(self._k_blocks, kind=ROLLED) as k_block:
            seen = read_tile(code, problem, data, corner, k_block * shape.k + number * width, width)
            values = iter(transform_inputs(code, problem, seen, ring.inputs.type.dtype))
            for at in range(shape.steps):
                step = k_block * shape.steps + at
                for filters, copy in copies:  # into registers, so the stage need not be empty yet
                    copy.start(filters.within(step % shape.stages), step * shape.k)
                with ring.filling(step) as stage:
                    for warp in range(shape.consumer_warps):
                        vector = vector_along((warp, stage, row, number * width), 3, width)
                        store(code, ring.inputs, vector, next(values))
                    for filters, copy in copies:
                        copy.finish(filters.within(stage))

    def _consume(self, weights: View, ring: StageRing, sums: list[WarpTile]) -> None:
        """The barrier of a step also shows each lane the filters that the others have copied."""
        code, shape, instruction = self.code, self.shape, self.shape.instruction
        warp, ahead = (code.thread - PRODUCERS) // WARP, shape.stages - 1
        inputs, filters = ring.inputs.within(warp), ring.filters.within(warp)
        copy = None if instruction.is_turing else self._filter_copy(weights, warp)

        def start_copy(step: Expr) -> None:
            if copy:
                copy.start(filters.within(step % shape.stages), step * shape.k)
                commit_copies(code, instruction)

        for step in range(ahead):
            start_copy(step)
        with code.loop(self._k_blocks, kind=ROLLED) as k_block:
            for at, own in enumerate(sums):
                step = k_block * shape.steps + at
                await_copies(code, instruction, pending=ahead - 1)
                with ring.reading(step) as stage:
                    start_copy(step + ahead)
                    own.multiply(inputs.within(stage), filters.within(stage), shape.k)
        await_copies(code, instruction, pending=0)

    def _filter_copy(self, weights: View, warp: Expr) -> TileCopy:
        """Of a consumer's filters, as one matrix whose k counts k-blocks, steps and channels."""
        shape, rows = self.shape, self.problem.conv.group_outputs
        y, x = unflatten(warp, [ROWS_PER_STAGE, shape.side])
        extents = self._k_blocks, shape.steps, shape.k

        def locate(filter: Expr, k: Expr) -> Index:
            k_block, step, channel = unflatten(k, extents)
            return filter, k_block * shape.k + channel, step * ROWS_PER_STAGE + y, x

        if shape.instruction.tensor_cores:
            access = Access.VECTORS
        else:
            block = weights.type.layout.block(0)  # which is filled up with zeros
            rows = ceil_div(rows, block) * block
            is_whole = Strides.of(weights.type).is_contiguous(0) and rows % 4 == 0
            access = Access.ROW_VECTORS if is_whole else Access.ALONG_ROWS
        checked = [1] if self.problem.conv.group_inputs % shape.k else []
        operand = GemmOperand(weights, rows, math.prod(extents), access, locate, checked)
        return TileCopy(self.code, operand, shape.instruction, (shape.n, shape.k), self.left, WARP)

    def _stages_of(self, rows: int) -> View:
        """By consumer warp, stage, row and k.

        For FMAs the rows lie side by side, since a thread has registers for only one k at a time.
        """
        code, shape, dtype = self.code, self.shape, self.shape.instruction.dtypes.operand
        outer = shape.consumer_warps, shape.stages
        if shape.instruction.tensor_cores:
            return swizzled(code, dtype, (*outer, rows, shape.k))
        return code.shared(dtype, (*outer, shape.k, rows), FMA_PADDING).merged([[0], [1], [3], [2]])

    @property
    def _k_blocks(self) -> int:
        return ceil_div(self.problem.conv.group_inputs, self.shape.k)
