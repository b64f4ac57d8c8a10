"""The schedule and the cost of every kernel that is a GEMM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem
from layoutc.codegen.cuda.gemm.swizzle import BANK_BYTES
from layoutc.codegen.cuda.gemm.tiling import MAX_REGISTERS, GemmTiling, fewest_splits
from layoutc.codegen.cuda.gpu import WARP, Gpu
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.tir.builder import ceil_div

# A block's m and n, and its warps along each.
_SMALL_TILES = (128, 32, 4, 1), (128, 16, 4, 1), (64, 64, 2, 2), (32, 128, 1, 4), (32, 64, 1, 2)
SIMT_TILES = (128, 128, 4, 1), (128, 64, 4, 1), (64, 128, 2, 2), *_SMALL_TILES
TENSOR_CORE_TILES = (
    *((256, 128, 4, 2), (128, 256, 2, 4), (256, 64, 4, 1)),
    *((128, 128, 2, 2), (128, 64, 2, 2), (64, 128, 2, 2)),
    *_SMALL_TILES,
)
_NARROWEST = 16  # it loads too much for what it multiplies, so it is only for products as narrow
_SPLITS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
_FILLING_BLOCKS = 8  # for each multiprocessor; to split any further only adds work

_SUMS_STORED_PER_CYCLE = 16
_PART_BYTES_PER_CYCLE = 64  # that the last split reads
_LONE_SLOWDOWN = 1.15  # of four warps that have no others to fill their gaps
_SIMT_EXPOSED = 0.2  # of the time that loads take
_PROLOGUE_INSTRUCTIONS, _LOOP_INSTRUCTIONS = 150, 30  # of a warp; two are issued in a cycle
_COPYING = {  # the instructions for one access
    Access.VECTORS: 4,
    Access.HALF_VECTORS: 4,
    Access.ROW_VECTORS: 5,
    Access.CONVERTED_VECTORS: 10,
    Access.ALONG_K: 12,
    Access.ALONG_ROWS: 16,
}


@dataclass(frozen=True)
class CudaGemm(CudaKernel):
    """A thread block computes `tile_m` by `tile_n` sums, over one of `split_k` stretches of k."""

    tile_m: int
    tile_n: int
    warps_m: int
    warps_n: int
    split_k: int

    @classmethod
    def shortlist(
        cls, options: CudaLayoutOptions, problem: GemmProblem, *fields: Any
    ) -> list[Self]:
        """The cheapest schedule, and others for tuning. `fields` are those that a subclass adds."""
        return options.shortlist(
            cls._schedules(options.machine, problem, fields),
            cost=cache(lambda kernel: kernel.gemm_cost(problem, 0)),
            kind=lambda kernel: (kernel.tile_m * kernel.tile_n, kernel.split_k > 1),
        )

    @classmethod
    def _schedules(cls, gpu: Gpu, problem: GemmProblem, fields: tuple[Any, ...]) -> Iterator[Self]:
        for tile in TENSOR_CORE_TILES if problem.instruction.tensor_cores else SIMT_TILES:
            whole = GemmTiling(gpu, problem, *tile, split_k=1)
            is_too_narrow = whole.tile_n <= _NARROWEST < problem.n
            if whole.registers <= MAX_REGISTERS and not is_too_narrow:
                yield from (cls(gpu, *tile, split_k, *fields) for split_k in _splits(whole))

    def tiling(self, problem: GemmProblem) -> GemmTiling:
        schedule = self.tile_m, self.tile_n, self.warps_m, self.warps_n, self.split_k
        return GemmTiling(self.machine, problem, *schedule)

    def gemm_cost(self, problem: GemmProblem, memory: float) -> float:
        """`memory` is the time to read and write each operand once, which the product hides."""
        gpu, tiling = self.machine, self.tiling(problem)
        overlapped = _k_block_cycles(tiling)
        alone = overlapped * max(_LONE_SLOWDOWN * 4 / tiling.warps, 1)
        epilogue = self.tile_m * self.tile_n / _SUMS_STORED_PER_CYCLE
        queued = ceil_div(tiling.splits * tiling.tiles, gpu.multiprocessors)
        prologue = tiling.warps * _PROLOGUE_INSTRUCTIONS / 2
        busy = queued * (prologue + tiling.k_blocks * overlapped + epilogue)
        waiting = tiling.k_blocks * max(alone, costs.LATENCY / (tiling.stages - 1))
        latency = ceil_div(queued, tiling.resident) * (waiting + 2 * costs.LATENCY + epilogue)
        # The slowest of throughput, latency and memory, which hides most of the arithmetic.
        return costs.LAUNCH + max(busy, latency, memory) + 0.1 * busy + _adding_cost(tiling)


def _k_block_cycles(tiling: GemmTiling) -> float:
    """For one block, with others to fill its gaps."""
    gpu, instruction, k = tiling.gpu, tiling.problem.instruction, tiling.block_k
    arithmetic = tiling.tile_m * tiling.tile_n * k / gpu.multiply_rate(instruction.name)
    nbytes = tiling.stage_bytes(k)
    reading = tiling.warps * sum(tiling.warp_shape) * k * instruction.itemsize
    # A SIMT tile's loads are broadcasts, which use only some of the banks.
    shared = (nbytes + reading * (1 if instruction.tensor_cores else 2.6)) / BANK_BYTES
    copying = sum(rows * k / x.width(instruction) * _COPYING[x] for rows, x in tiling.sides)
    fetching = nbytes * gpu.multiprocessors / gpu.l2_rate
    if not instruction.tensor_cores:  # all else takes its slots from the FMAs
        arithmetic += _SIMT_EXPOSED * (shared + fetching) + tiling.warps * _LOOP_INSTRUCTIONS / 2
    return max(arithmetic, shared, fetching) + copying / WARP / 2


def _adding_cost(tiling: GemmTiling) -> float:
    if tiling.split_k == 1:
        return 0
    parts = 4 * tiling.split_k * tiling.tile_m * tiling.tile_n  # the bytes of one tile's
    if not tiling.last_split_adds:
        return costs.streaming(tiling.gpu, 2 * parts * tiling.tiles)
    traffic = costs.traffic(tiling.gpu, 2 * parts * tiling.tiles)
    return 2 * costs.LATENCY + max(parts / _PART_BYTES_PER_CYCLE, traffic)


def _splits(whole: GemmTiling) -> list[int]:
    """The counts that leave no split empty, and none so long that its sum drifts."""
    k_blocks, fewest = ceil_div(whole.problem.k, whole.block_k), fewest_splits(whole.problem)
    most = _FILLING_BLOCKS * whole.gpu.multiprocessors // max(whole.tiles, 1)
    counts = [count for count in _SPLITS if fewest < count <= most]
    return [fewest, *(x for x in counts if (x - 1) * ceil_div(k_blocks, x) < k_blocks)]
