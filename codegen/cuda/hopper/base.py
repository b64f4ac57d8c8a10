"""The schedule and the cost of the kernels that multiply by wgmma."""

import math
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Self

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gemm.tiling import LONGEST_SPLIT
from layoutc.codegen.cuda.gpu import WARP, Gpu
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir.sizes import is_fixed, maximum, minimum, usual

WARPGROUP = 4 * WARP
WGMMA_M = 64  # the rows of one instruction
WGMMA_K_BYTES = 32
K_BLOCK_BYTES: Final = 128  # a row of a stage, which is as wide as the swizzle

_MOST_STAGES = 8
_OTHER_SHARED_BYTES = 11 << 10  # for each consumer: its epilogue's staging, and the mbarriers
_SPLITS = 1, 2, 3, 4, 6, 8, 12, 16

# Estimates for one multiprocessor and one cycle.
_STEP_SUMS = 128  # that take the products over `WGMMA_K_BYTES`
_SHARED_BYTES_MOVED = 128
_BYTES_FETCHED = 48
_SUMS_STORED = 12  # by one warpgroup
_DEPENDENT_LAUNCH = costs.LAUNCH / 2


class WgmmaTile(NamedTuple):
    """The first fields of a schedule."""

    m: int
    n: int
    consumers: int
    ping_pong: int


TILES = (
    *(WgmmaTile(m, n, 1, 0) for m, n in ((64, 32), (64, 64), (64, 96), (64, 128), (128, 32))),
    WgmmaTile(128, 64, 1, 0),
    *(WgmmaTile(m, n, 2, 0) for m, n in ((128, 128), (128, 192), (128, 256), (256, 128))),
    *(WgmmaTile(m, n, 2, 1) for m, n in ((128, 96), (128, 128), (256, 64))),
)


@dataclass(frozen=True)
class WgmmaProblem:
    """A `batch` of products C[m, n] = A[m, k] × B[n, k]ᵀ, where k is `taps` runs of `channels`.

    A k-block lies within one run. What it has beyond the run's end is loaded as zeros.
    """

    batch: int
    m: int
    n: int
    channels: int
    taps: int
    instruction: MathInstruction

    @property
    def block_k(self) -> int:
        return K_BLOCK_BYTES // self.instruction.itemsize

    @property
    def run_blocks(self) -> int:
        return ceil_div(self.channels, self.block_k)

    @property
    def k_blocks(self) -> int:
        return self.taps * self.run_blocks

    @property
    def k_steps(self) -> int:
        """The instructions along one k-block. A short run leaves out those that see only zeros."""
        nbytes = min(self.channels * self.instruction.itemsize, K_BLOCK_BYTES)
        return ceil_div(nbytes, WGMMA_K_BYTES)

    @property
    def fewest_splits(self) -> int:
        """So that no sum drifts."""
        return ceil_div(self.taps * self.channels, LONGEST_SPLIT)


@dataclass(frozen=True)
class CudaWgmma(CudaKernel):
    """A task is `tile_m` by `tile_n` sums, over one of `split_k` stretches of k.

    A block has one or two `consumers`, which are warpgroups. Two share the rows of each tile, or
    with `ping_pong` take tiles in turn, so that one multiplies while the other stores. With one,
    two blocks fit a multiprocessor, and they may be of successive launches.
    """

    tile_m: int
    tile_n: int
    consumers: int
    ping_pong: int
    split_k: int

    @classmethod
    def shortlist(
        cls, options: CudaLayoutOptions, problem: WgmmaProblem, *fields: Any
    ) -> list[Self]:
        """The cheapest schedules. `fields` are those that a subclass adds."""
        fewest = problem.fewest_splits
        splits = [fewest, *(count for count in _SPLITS if fewest < count <= problem.k_blocks)]
        kernels = [
            cls(options.machine, *tile, split_k, *fields) for tile in TILES for split_k in splits
        ]
        return options.shortlist(
            kernels,
            cost=lambda kernel: kernel.pipeline_cost(problem, 0),
            kind=lambda kernel: (kernel.consumers, kernel.ping_pong, kernel.split_k > 1),
        )

    @property
    def tile_warpgroups(self) -> int:
        """The consumers that share one tile."""
        return 1 if self.ping_pong else self.consumers

    @property
    def tile_warps(self) -> int:
        return self.tile_warpgroups * WARPGROUP // WARP

    @property
    def thread_sums(self) -> int:
        return self.tile_m * self.tile_n // (self.tile_warpgroups * WARPGROUP)

    @property
    def consumer_registers(self) -> int:
        """Of a thread. All start with 168, at which a multiprocessor holds up to twelve warps."""
        return 232 if self.consumers == 2 else 168

    @property
    def blocks_per_sm(self) -> int:
        return 2 // self.consumers

    @property
    def stages(self) -> int:
        room = self.machine.shared_bytes_each(self.blocks_per_sm)
        room -= self.consumers * _OTHER_SHARED_BYTES
        return min(room // ((self.tile_m + self.tile_n) * K_BLOCK_BYTES), _MOST_STAGES)

    def tiles(self, problem: WgmmaProblem) -> tuple[int, int, int]:
        return problem.batch, ceil_div(problem.m, self.tile_m), ceil_div(problem.n, self.tile_n)

    def splits(self, problem: WgmmaProblem) -> int:
        """`split_k` at the usual sizes, and fewer where more tiles fill the GPU. None is empty."""
        tiles, count = math.prod(self.tiles(problem)), min(self.split_k, problem.k_blocks)
        if not is_fixed(tiles) and count > problem.fewest_splits:
            count = minimum(count, count * usual(tiles) // tiles)
        return maximum(count, problem.fewest_splits)

    def split_tasks(self, problem: WgmmaProblem) -> int:
        """The most tasks of a run in which k is split."""
        tiles = math.prod(self.tiles(problem))
        if problem.fewest_splits == 1:
            return self.split_k * usual(tiles)
        return maximum(self.split_k * usual(tiles), problem.fewest_splits * tiles)

    def pipeline_cost(self, problem: WgmmaProblem, memory: float) -> float:
        """`memory` is the time to read and write each operand once, which the product hides."""
        sums = self.tile_m * self.tile_n
        main_loop = ceil_div(problem.k_blocks, self.split_k) * self._k_block_cycles(problem)
        epilogue = sums / (_SUMS_STORED * self.tile_warpgroups)
        if self.split_k > 1:  # a store, a fence and a count, and then the loads of all the parts
            epilogue += 3 * costs.LATENCY + (1 + self.split_k) * 4 * sums / _BYTES_FETCHED
        tasks = self.split_k * math.prod(self.tiles(problem))
        rounds = ceil_div(tasks, self.machine.multiprocessors)
        at_once = 2 // self.tile_warpgroups  # the tasks that a multiprocessor has in hand
        in_turn = ceil_div(rounds, at_once) * (main_loop + epilogue)
        busy = max(rounds * main_loop + epilogue, in_turn)
        return _DEPENDENT_LAUNCH + 2 * costs.LATENCY + max(busy, memory) + 0.1 * busy

    def _k_block_cycles(self, problem: WgmmaProblem) -> float:
        """The slowest of tensor cores, shared memory, and the way from L2."""
        rows, depth = self.tile_m + self.tile_n, problem.k_steps * WGMMA_K_BYTES
        arithmetic = problem.k_steps * self.tile_m * self.tile_n / _STEP_SUMS
        # Each instruction reads the whole of B anew.
        read = self.tile_m // WGMMA_M * (WGMMA_M + self.tile_n) * depth
        shared = (read + rows * K_BLOCK_BYTES) / _SHARED_BYTES_MOVED
        return max(arithmetic, shared, rows * depth / _BYTES_FETCHED)


def has_wgmma_for(gpu: Gpu, instruction: MathInstruction) -> bool:
    return gpu.has_wgmma and instruction.tensor_cores and instruction.is_supported
