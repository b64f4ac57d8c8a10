"""The warp-specialised, persistent GEMM behind convolution and matmul on sm_90a.

    a block stays on its multiprocessor, and strides through the tasks
    its producer, one thread:                 each consumer, a warpgroup:
        for each task and k-block:                for each task:
            wait until the next stage is empty        for each k-block:
            load A and B into it, by tensor map           wait until the next stage is full
                                                          start C += A × Bᵀ
                                                          wait for the k-block before, and free it
                                                      C goes through the epilogue

No barrier stops the whole block after its start, so the producer fills the ring for the next tile
during an epilogue. The launch is a dependent one: until the launch before it has ended, a block
only sets up its mbarriers and prefetches.
"""

import math
from contextlib import AbstractContextManager

from tvm import tirx

from layoutc.codegen.cuda.gemm.split_k import last_split
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.hopper.base import K_BLOCK_BYTES, WARPGROUP, CudaWgmma, WgmmaProblem
from layoutc.codegen.cuda.hopper.chunks import WarpChunks, staging_areas
from layoutc.codegen.cuda.hopper.epilogue import TileOutput, WarpEpilogue
from layoutc.codegen.cuda.hopper.operand import TmaOperand
from layoutc.codegen.cuda.hopper.ring import Mbarriers, RingPosition, TmaRing, from_first_lane
from layoutc.codegen.cuda.hopper.tasks import TaskOrder, TileTask
from layoutc.codegen.cuda.hopper.warpgroup_tile import WarpgroupTile
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ROLLED, Expr

_PRODUCER_REGISTERS = 40


def write_pipeline(
    kernel: CudaWgmma,
    routine: Routine,
    problem: WgmmaProblem,
    operands: tuple[TmaOperand, TmaOperand],
    output: TileOutput,
) -> None:
    # Two consumers take the producer's registers, which only a whole warpgroup can give away.
    moves_registers = kernel.consumers == 2
    threads = kernel.consumers * WARPGROUP + (WARPGROUP if moves_registers else WARP)
    with launch(routine, threads) as code:
        block = _PipelineBlock(code, kernel, problem)
        code.task_count, code.is_dependent = block.order.count, True
        code.resident = code.blocks_per_multiprocessor = kernel.blocks_per_sm
        block.set_up(*operands)
        warp = from_first_lane(code, code.thread // WARP)
        consumer_warps = kernel.consumers * WARPGROUP // WARP
        # Consumers come first: after a branch on the lane, ptxas would use no uniform registers.
        with code.when(warp < consumer_warps):
            if moves_registers:
                code.call("lc_claim_registers", kernel.consumer_registers)
            block.consume(routine, warp, output)
        with code.when(warp >= consumer_warps):
            if moves_registers:
                code.call("lc_release_registers", _PRODUCER_REGISTERS)
            is_first_warp = tirx.EQ(warp, consumer_warps)
            with code.when(is_first_warp), code.when(tirx.call_extern("bool", "lc_elect")):
                block.produce(*operands)


class _PipelineBlock:
    """What the warps of one block share, and what each kind does."""

    def __init__(self, code: Block, kernel: CudaWgmma, problem: WgmmaProblem) -> None:
        self.code, self.kernel, self.problem = code, kernel, problem
        self.order, self.ring = TaskOrder(kernel, problem), TmaRing(code, kernel)
        # In ping-pong, a phase of a consumer's own mbarrier ends when its turn has come.
        origin, warps = self.ring.origin, kernel.tile_warps
        self.turns = Mbarriers(code, origin, 2, warps) if kernel.ping_pong else None

    def set_up(self, a: TmaOperand, b: TmaOperand) -> None:
        code = self.code
        with code.when(tirx.EQ(code.thread, 0)):
            for operand in (b, a):
                code.call("lc_prefetch_tensor_map", operand.tensor_map)
            for barriers in filter(None, (self.ring.full, self.ring.empty, self.turns)):
                barriers.initialise()
            code.call("lc_fence_proxy_async")
        code.barrier()

    def produce(self, a: TmaOperand, b: TmaOperand) -> None:
        code, ring, m, n = self.code, self.ring, self.kernel.tile_m, self.kernel.tile_n
        # Weights start cold. L2 stays coherent, so this is right even if they are being computed.
        first = self.order.task(code, code.task)
        with code.loop(tirx.min(first.k_blocks, ring.stages), kind=ROLLED) as step:
            b.prefetch(code, first.matrix, first.across * n, first.first_k_block + step)
        code.call("lc_await_prior_grids")
        code.call("lc_launch_dependents")
        at = RingPosition(code, ring.stages)
        with self.order.walk(code) as (_, task), code.loop(task.k_blocks, kind=ROLLED) as step:
            full, k_block = ring.full[at.stage], task.first_k_block + step
            ring.empty.wait(at.stage, at.parity ^ 1)
            ring.full.expect(at.stage, ring.rows * K_BLOCK_BYTES)
            a.load(code, ring.row(at.stage, 0), full, task.matrix, task.down * m, k_block)
            b.load(code, ring.row(at.stage, m), full, task.matrix, task.across * n, k_block)
            at.advance()

    def consume(self, routine: Routine, warp: Expr, output: TileOutput) -> None:
        code, kernel, at = self.code, self.kernel, RingPosition(self.code, self.ring.stages)
        tile = WarpgroupTile(code, kernel, self.ring, warp % kernel.tile_warps)
        staging = staging_areas(code, kernel).within(warp)
        code.call("lc_await_prior_grids")
        with self.order.walk(code) as (round, task):
            is_own = []
            if kernel.ping_pong:
                is_own = [tirx.EQ(round % 2, warp // kernel.tile_warps)]
                with code.when(tirx.Not(*is_own)):
                    at.skip(task.k_blocks)
            with code.when(*is_own):
                chunks = WarpChunks(code, kernel, self.problem, tile, task, staging)
                epilogue = WarpEpilogue(chunks, output)
                epilogue.start()
                self._main_loop(tile, at, round, task.k_blocks)
                with self._last_split(routine, tile, task):
                    epilogue.finish()

    def _main_loop(self, tile: WarpgroupTile, at: RingPosition, round: Expr, count: Expr) -> None:
        code, ring = self.code, self.ring
        tile.clear()
        tile.pin()
        if self.turns:  # a parity tells laps apart only once the earlier ones have been waited for
            self.turns.wait(round % 2, (round + 3) // 2 % 2)
        in_use = code.local([1], "int32")  # the empty mbarrier of the stage that is being read

        def free_earlier_stage(groups_in_flight: int) -> None:
            code.call("lc_wgmma_wait", groups_in_flight)
            code.call("lc_mbarrier_arrive_as_warp", in_use[0])

        def k_block(is_first: bool) -> None:
            ring.full.wait(at.stage, at.parity)
            tile.multiply(at.stage, self.problem)
            if not is_first:
                free_earlier_stage(groups_in_flight=1)
            code.store(in_use, [0], ring.empty[at.stage])
            at.advance()

        k_block(is_first=True)
        with code.loop(count - 1, kind=ROLLED):
            k_block(is_first=False)
        if self.turns:
            code.call("lc_mbarrier_arrive_as_warp", self.turns[(round + 1) % 2])
        free_earlier_stage(groups_in_flight=0)
        tile.pin()

    def _last_split(
        self, routine: Routine, tile: WarpgroupTile, task: TileTask
    ) -> AbstractContextManager[None]:
        """Each warp's rows are counted by themselves, so that none waits for another."""
        kernel, problem = self.kernel, self.problem
        return last_split(
            self.code,
            routine,
            tile.sums,
            tile=task.number * kernel.tile_warps + tile.warp,
            tiles=math.prod(kernel.tiles(problem)) * kernel.tile_warps,
            split=task.split,
            splits=kernel.splits(problem),
            room=kernel.split_tasks(problem) * kernel.tile_m * kernel.tile_n,
            by_warp=True,
        )
