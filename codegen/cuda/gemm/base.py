"""The schedule and the cost of every kernel that is a GEMM."""

import math
from dataclasses import dataclass
from typing import Any, Self

from layoutc.codegen.common.combiners import LONGEST_FLOAT32_SUM
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem
from layoutc.codegen.cuda.gpu import VECTOR_BYTES, WARP, Gpu
from layoutc.codegen.cuda.kernel import CudaKernel
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir.sizes import is_fixed, maximum, minimum, usual

STAGES = 3  # of the pipeline through shared memory
_VECTORS_PER_K_BLOCK = 4
_SPLITS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
_LONGEST_SPLIT = 2 * LONGEST_FLOAT32_SUM  # the terms that one accumulator takes
EPILOGUE_PADDING = 8  # after each row of sums in shared memory, to spread the rows over banks

_REGISTERS = 65536  # of a multiprocessor
_OTHER_REGISTERS = 112  # of a thread, besides its sums
_SUMS_STORED_PER_CYCLE = 16
_LONE_SLOWDOWN = 1.25  # of a block that has no other to fill its gaps
# The instructions to fetch one vector, or else four elements.
_FETCH_INSTRUCTIONS = {Access.VECTORS: 10, Access.ALONG_K: 80, Access.ALONG_ROWS: 100}

# A block's m and n, and its warps along each.
_SMALL_TILES = (128, 32, 4, 1), (128, 16, 4, 1), (64, 64, 2, 2), (32, 128, 1, 4), (32, 64, 1, 2)
SIMT_TILES = (128, 128, 4, 2), (128, 64, 4, 1), (64, 128, 2, 2), *_SMALL_TILES
TENSOR_CORE_TILES = (128, 128, 2, 2), (128, 64, 2, 2), (64, 128, 2, 2), *_SMALL_TILES
_NARROWEST = 16  # it loads too much for what it multiplies, so it is only for products as narrow


@dataclass(frozen=True)
class CudaGemm(CudaKernel):
    """A thread block computes `tile_m` by `tile_n` sums, over one of `split_k` stretches of k."""

    tile_m: int
    tile_n: int
    warps_m: int
    warps_n: int
    split_k: int

    @classmethod
    def best(cls, gpu: Gpu, problem: GemmProblem, *fields: Any, may_split: bool = True) -> Self:
        """The cheapest schedule. `fields` are those that a subclass adds."""
        tiles = TENSOR_CORE_TILES if problem.instruction.tensor_cores else SIMT_TILES
        splits = _splits(problem) if may_split else [1]
        kernels = [
            cls(gpu, tile_m, tile_n, warps_m, warps_n, split_k, *fields)
            for tile_m, tile_n, warps_m, warps_n in tiles
            if tile_n > _NARROWEST or problem.n <= _NARROWEST
            for split_k in splits
        ]
        return min(kernels, key=lambda kernel: kernel.gemm_cost(problem, 0))

    @property
    def threads(self) -> int:
        return self.warps_m * self.warps_n * WARP

    @property
    def warp_shape(self) -> tuple[int, int]:
        return self.tile_m // self.warps_m, self.tile_n // self.warps_n

    @property
    def blocks_per_sm(self) -> int:
        """The blocks that a multiprocessor holds at once."""
        row_bytes = (_VECTORS_PER_K_BLOCK + 1) * VECTOR_BYTES  # with its padding
        stages = STAGES * (self.tile_m + self.tile_n) * row_bytes
        shared = max(stages, 4 * self.tile_m * (self.tile_n + EPILOGUE_PADDING))
        registers = self.tile_m * self.tile_n + _OTHER_REGISTERS * self.threads
        return max(min(self.machine.shared_bytes // shared, _REGISTERS // registers), 1)

    def splits(self, problem: GemmProblem) -> int:
        """`split_k` at the usual sizes. More tiles fill the GPU with fewer splits, and a longer k
        needs more, so that no sum drifts.
        """
        tiles = math.prod(self._tiles(problem))
        if is_fixed(problem.k) and (is_fixed(tiles) or self.split_k == 1):
            return self.split_k
        filling = minimum(self.split_k, self.split_k * usual(tiles) // tiles) if tiles != 0 else 1
        return maximum(filling, _fewest_splits(problem))

    def partial_sums(self, problem: GemmProblem) -> int:
        """Room for the sums of all splits, which the most splits never need at the most tiles."""
        sums, tiles = problem.batch * problem.m * problem.n, math.prod(self._tiles(problem))
        if is_fixed(tiles):
            return self.splits(problem) * sums
        filling = self.split_k * usual(tiles) * self.tile_m * self.tile_n
        return maximum(filling, _fewest_splits(problem) * sums)

    def grid(self, problem: GemmProblem) -> tuple[int, int, int, int]:
        return self.splits(problem), *self._tiles(problem)

    def k_blocks(self, problem: GemmProblem) -> int:
        """Of one split."""
        return ceil_div(ceil_div(problem.k, block_k(problem)), self.splits(problem))

    def gemm_cost(self, problem: GemmProblem, memory: float) -> float:
        """`memory` is the time to read and write each operand once, which the product hides."""
        gpu, k_blocks = self.machine, self.k_blocks(problem)
        overlapped, alone = self._k_block_cycles(problem)
        epilogue = self.tile_m * self.tile_n / _SUMS_STORED_PER_CYCLE
        queued = ceil_div(math.prod(self.grid(problem)), gpu.multiprocessors)
        busy = queued * (k_blocks * overlapped + epilogue)
        waiting = k_blocks * max(alone, costs.LATENCY / (STAGES - 1)) + 2 * costs.LATENCY
        waves = ceil_div(queued, self.blocks_per_sm)
        # The slowest of throughput, latency and memory, which hides most of the arithmetic.
        cost = costs.LAUNCH + max(busy, waves * (waiting + epilogue), memory) + 0.1 * busy
        if self.split_k > 1:
            sums = problem.batch * problem.m * problem.n
            cost += costs.streaming(gpu, 2 * 4 * self.split_k * sums)
        return cost

    def _tiles(self, problem: GemmProblem) -> tuple[int, int, int]:
        return problem.batch, ceil_div(problem.m, self.tile_m), ceil_div(problem.n, self.tile_n)

    def _k_block_cycles(self, problem: GemmProblem) -> tuple[float, float]:
        """For one block: with others to fill its gaps, and alone."""
        gpu, instruction, warps = self.machine, problem.instruction, self.threads // WARP
        products = self.tile_m * self.tile_n * block_k(problem)
        arithmetic = products / gpu.multiply_rate(instruction.name)
        # Shared memory gives 128 bytes a cycle, and a SIMT tile's loads are broadcasts.
        reading = warps * sum(self.warp_shape) * (0.5 if instruction.tensor_cores else 1.3)
        fetches = 0.0
        for rows, access in ((self.tile_m, problem.a_access), (self.tile_n, problem.b_access)):
            per_vector = 1 if access is Access.VECTORS else instruction.vector / 4
            fetches += rows * _FETCH_INSTRUCTIONS[access] * per_vector
        issuing = fetches * _VECTORS_PER_K_BLOCK / WARP / 2
        nbytes = (self.tile_m + self.tile_n) * _VECTORS_PER_K_BLOCK * VECTOR_BYTES
        cycles = max(arithmetic, reading, nbytes * gpu.multiprocessors / gpu.l2_rate) + issuing
        return cycles, _LONE_SLOWDOWN * cycles * max(4 / warps, 1)


def block_k(problem: GemmProblem) -> int:
    return _VECTORS_PER_K_BLOCK * problem.instruction.vector


def _fewest_splits(problem: GemmProblem) -> int:
    return maximum(ceil_div(problem.k, _LONGEST_SPLIT), 1)


def _splits(problem: GemmProblem) -> list[int]:
    """The counts that leave no split empty, and none so long that its sum drifts."""
    k_blocks, fewest = ceil_div(problem.k, block_k(problem)), _fewest_splits(problem)
    counts = [fewest, *(count for count in _SPLITS if count > fewest)]
    filled = [count for count in counts if (count - 1) * ceil_div(k_blocks, count) < k_blocks]
    return filled or [1]  # k may be 0
