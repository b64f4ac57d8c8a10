"""The loop over k, as a software pipeline: global memory → a ring in shared memory → registers.

    start the copies into all but one stage of the ring, and load the first fragments
    for each k-block:
        for each step but the last:
            load the next step's fragments; start a part of A's copy; multiply
        wait for the next k-block, and meet at the barrier: this one's stage is now free
        load the next k-block's first fragments; start B's copy into the free stage; multiply

So every warp has a step to multiply while it waits, after the barrier too. B, the weights, has the
longer lead because it comes from further away. A copy that goes through registers starts with B's,
and is stored just before the next barrier. Past the end of k, copies read nothing and give zeros.
"""

from collections.abc import Sequence

from tvm import tirx

from layoutc.codegen.cuda.gemm.operand import GemmOperand, TileCopy, await_copies, commit_copies
from layoutc.codegen.cuda.gemm.swizzle import swizzled
from layoutc.codegen.cuda.gemm.tiling import GemmTiling
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.tir.builder import ROLLED, Expr, Index
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType
from layoutc.ir.sizes import is_fixed

_A, _B = _BOTH = 0, 1


class GemmPipeline:
    """Sums one split of k for the tile at a `corner` of C, in which this warp's is at another."""

    def __init__(
        self,
        code: Block,
        tiling: GemmTiling,
        operands: Sequence[GemmOperand],
        corner: Index,
        warp_corner: Index,
        split: Expr,
    ) -> None:
        problem, length = tiling.problem, tiling.k_blocks * tiling.block_k
        self._code, self._tiling, self._instruction = code, tiling, problem.instruction
        self._warp_corner, self._first_k = warp_corner, split * length
        self._rings = [self._ring(rows, access.is_transposed) for rows, access in tiling.sides]
        k_stop = problem.k if tiling.splits == 1 else tirx.min(self._first_k + length, problem.k)
        self._copies = [
            TileCopy(code, operand, problem.instruction, (rows, tiling.block_k), top, k_stop=k_stop)
            for operand, (rows, _), top in zip(operands, tiling.sides, corner, strict=True)
        ]
        transposed = problem.a_access.is_transposed, problem.b_access.is_transposed
        self._warp = WarpTile.of(
            code, problem.instruction, *tiling.warp_shape, transposed, problem.is_b_rounded
        )

    def run(self) -> WarpTile:
        code, tiling, warp, stages = self._code, self._tiling, self._warp, self._tiling.stages
        is_async = all(copy.is_async for copy in self._copies)
        is_short = is_async and is_fixed(tiling.k_blocks) and tiling.k_blocks <= stages
        early = _BOTH if is_short or not self._copies[_A].is_async else [_B]
        late = [side for side in _BOTH if side not in early]

        with code.loop(stages - 1) as k_block:
            self._start(_BOTH, k_block, k_block)
            self._finish(k_block)
        self._start(early, stages - 1, stages - 1)
        self._await_next()
        self._load(0, stage=0)

        cursor = View.local(code, TensorType.plain(DType.i32, (2,)))
        current, free = cursor[0,], cursor[1,]
        cursor.store(code, [0], code.index(0))
        cursor.store(code, [1], code.index(stages - 1))
        last = tiling.block_k // warp.step - 1
        with code.loop(tiling.k_blocks, kind=ROLLED) as k_block:
            for step in range(last):
                self._load(step + 1, current)
                self._start(late, free, k_block + stages - 1, part=step, parts=last)
                warp.multiply_loaded(step % 2)
            self._finish(free)
            self._await_next()
            cursor.store(code, [1], current)
            cursor.store(code, [0], tirx.Select(current < stages - 1, current + 1, 0))
            self._load(0, current)
            if not is_short:  # or else the ring holds all of k from the start
                self._start(early, free, k_block + stages)
            warp.multiply_loaded(last % 2)
        commit_copies(code, self._instruction)
        await_copies(code, self._instruction, pending=0)
        return warp

    def _ring(self, rows: int, is_transposed: bool) -> View:
        """By stage, row and k."""
        code, instruction, tiling = self._code, self._instruction, self._tiling
        dtype = instruction.dtypes.operand
        if not is_transposed:
            return swizzled(code, dtype, (tiling.stages, rows, tiling.block_k))
        shape = tiling.stages, tiling.block_k, rows
        if instruction.tensor_cores:  # a fragment's load takes eight rows at each k
            ring = swizzled(code, dtype, shape, unit=8 * instruction.itemsize)
        else:  # all lanes read at the same k
            ring = code.shared(dtype, shape)
        return ring.merged([[0], [2], [1]])

    def _start(
        self, sides: Sequence[int], stage: Expr, k_block: Expr, part: int = 0, parts: int = 1
    ) -> None:
        k = self._first_k + k_block * self._tiling.block_k
        for side in sides:
            self._copies[side].start(self._rings[side].within(stage), k, part, parts)

    def _finish(self, stage: Expr) -> None:
        for copy, ring in zip(self._copies, self._rings, strict=True):
            copy.finish(ring.within(stage))
        commit_copies(self._code, self._instruction)

    def _await_next(self) -> None:
        await_copies(self._code, self._instruction, pending=self._tiling.stages - 2)
        self._code.barrier()

    def _load(self, step: int, stage: Expr) -> None:
        pairs = zip(self._rings, self._warp_corner, strict=True)
        a, b = (ring.within(stage).at((top, 0)) for ring, top in pairs)
        self._warp.load(step % 2, a, b, step * self._warp.step)
