"""One warpgroup's share of a tile: its sums, and the wgmma instructions that add to them."""

from tvm import tirx

from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.hopper.base import (
    K_BLOCK_BYTES,
    WARPGROUP,
    WGMMA_K_BYTES,
    WGMMA_M,
    CudaWgmma,
    WgmmaProblem,
)
from layoutc.codegen.cuda.hopper.ring import TmaRing, from_first_lane
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType

WARP_ROWS = WGMMA_M * WARP // WARPGROUP  # of one instruction
_DESCRIPTOR_UNIT = 16  # bytes


class WarpgroupTile:
    """`slabs` of 64 rows, as wide as the tile. `warp` counts among those that share the tile.

    A warp has 16 rows of each slab. Of every 16 by 8 sums, a thread has two pairs, 8 rows apart.
    """

    def __init__(self, code: Block, kernel: CudaWgmma, ring: TmaRing, warp: Expr) -> None:
        self._code, self._kernel, self.warp = code, kernel, warp
        self.slabs = kernel.tile_m // kernel.tile_warpgroups // WGMMA_M
        self.sums = View.local(code, TensorType.plain(DType.f32, (kernel.thread_sums,)))
        self._top = warp // (WARPGROUP // WARP) * self.slabs * WGMMA_M
        self._stage_bytes = ring.rows * K_BLOCK_BYTES
        self._descriptors = [  # of the first stage's A and B
            from_first_lane(code, tirx.call_pure_extern("int32", "lc_descriptor", ring.row(0, row)))
            for row in (self._top, kernel.tile_m)
        ]

    def warp_top(self, slab: Expr) -> Expr:
        """The first of the tile's rows that this warp has of a slab."""
        return self._top + slab * WGMMA_M + self.warp % (WARPGROUP // WARP) * WARP_ROWS

    def place(self, own: Expr) -> tuple[Expr, Expr]:
        """The row among the warp's, and the column, of one of a thread's sums in a slab."""
        lane = self._code.thread % WARP
        return own // 2 % 2 * 8 + lane // 4, own // 4 * 8 + lane % 4 * 2 + own % 2

    def register(self, slab: Expr, own: Expr) -> list[Expr]:
        """Its index in `sums`."""
        return [slab * (self._kernel.tile_n // 2) + own]

    def clear(self) -> None:
        with self._code.loop(self._kernel.thread_sums, kind=UNROLLED) as at:
            self.sums.store(self._code, [at], constant(0, DType.f32))

    def multiply(self, stage: Expr, problem: WgmmaProblem) -> None:
        """Start the products of one stage, as one group."""
        code = self._code
        name = f"lc_wgmma_{problem.instruction.name}_n{self._kernel.tile_n}"
        code.call("lc_wgmma_fence")
        with code.loops([problem.k_steps, self.slabs], UNROLLED) as (step, slab):
            offset = stage * self._stage_bytes + step * WGMMA_K_BYTES
            a, b = (first + offset // _DESCRIPTOR_UNIT for first in self._descriptors)
            a += slab * (WGMMA_M * K_BLOCK_BYTES // _DESCRIPTOR_UNIT)
            code.call(name, address(self.sums, self.register(slab, 0)), a, b)
        code.call("lc_wgmma_commit")

    def pin(self) -> None:
        """wgmma uses the sums behind the compiler's back, so all else must keep to its side."""
        with self._code.loop(self._kernel.thread_sums, kind=UNROLLED) as at:
            self._code.call("lc_pin_register", address(self.sums, [at]))
