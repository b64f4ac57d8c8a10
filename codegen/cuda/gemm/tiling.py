"""How one GEMM is shared out among blocks, and what each takes of a multiprocessor.

A schedule names the tile and the splits. The k-block and the stages follow from it: as deep as
shared memory allows, without crowding out a block that the registers have room for.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from tvm import tirx

from layoutc.codegen.common.combiners import LONGEST_FLOAT32_SUM
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem
from layoutc.codegen.cuda.gpu import REGISTER_FILE, WARP, Gpu
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.ir.sizes import is_fixed, maximum, minimum, usual

MAX_REGISTERS = 256  # of a thread, in the eights in which they are granted
_OTHER_REGISTERS = 24  # of a thread: addresses in shared memory, counters and the like
_RESIDENT_WARPS = 16  # enough to hide latencies
LONGEST_SPLIT = 2 * LONGEST_FLOAT32_SUM  # the terms that one accumulator takes
_MOST_ADDED_BYTES = 256 << 10  # one block reads more than this slower than a launch starts
_BAND = 8  # columns of tiles


@dataclass(frozen=True)
class GemmTiling:
    """A schedule, applied to one problem."""

    gpu: Gpu
    problem: GemmProblem
    tile_m: int
    tile_n: int
    warps_m: int
    warps_n: int
    split_k: int

    @property
    def warps(self) -> int:
        return self.warps_m * self.warps_n

    @property
    def threads(self) -> int:
        return self.warps * WARP

    @property
    def warp_shape(self) -> tuple[int, int]:
        return self.tile_m // self.warps_m, self.tile_n // self.warps_n

    @property
    def sides(self) -> tuple[tuple[int, Access], tuple[int, Access]]:
        """The rows of A's tile and of B's, and how each is read."""
        return (self.tile_m, self.problem.a_access), (self.tile_n, self.problem.b_access)

    @cached_property
    def grid(self) -> tuple[int, int, int]:
        """The matrices, and the tiles down and across each."""
        problem = self.problem
        return problem.batch, ceil_div(problem.m, self.tile_m), ceil_div(problem.n, self.tile_n)

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def splits(self) -> int:
        """`split_k` at the usual sizes. More tiles fill the GPU with fewer splits, and a longer k
        needs more, so that no sum drifts.
        """
        tiles = self.tiles
        if is_fixed(self.problem.k) and (is_fixed(tiles) or self.split_k == 1):
            return self.split_k
        filling = minimum(self.split_k, self.split_k * usual(tiles) // tiles) if tiles != 0 else 1
        return maximum(filling, fewest_splits(self.problem))

    def room_for_parts(self, sums: int) -> int:
        """For so many `sums` from each split. The most splits never come with the most tiles."""
        if is_fixed(self.tiles):
            return self.splits * sums
        filling = self.split_k * usual(self.tiles) * self.tile_m * self.tile_n
        return maximum(filling, fewest_splits(self.problem) * sums)

    @property
    def last_split_adds(self) -> bool:
        """Whether one block adds a tile's parts, in place of a second launch."""
        are_few = self.split_k * 4 * self.tile_m * self.tile_n <= _MOST_ADDED_BYTES
        return are_few or self.problem.has_statistics

    @cached_property
    def block_k(self) -> int:
        """64 bytes, or 32 where FMAs would overflow the instruction cache. On tensor cores 128
        make half the barriers and read whole cache lines, if there is room and k is long.
        """
        instruction = self.problem.instruction
        narrow = 4 * instruction.vector
        if not instruction.tensor_cores:
            return narrow if self._sums <= 64 else narrow // 2
        wide, count = 2 * narrow, ceil_div(usual(self.problem.k), narrow * self.split_k)
        is_long = count >= 16 or (count >= 4 and count % 2 == 0)
        has_room = self._stages_in_room(wide) >= (2 if instruction.is_turing else 3)
        is_light = self._registers(wide) <= MAX_REGISTERS and self._has_vectors
        return wide if is_long and has_room and is_light else narrow

    @cached_property
    def k_blocks(self) -> int:
        """Of one split."""
        return ceil_div(ceil_div(self.problem.k, self.block_k), self.splits)

    @cached_property
    def stages(self) -> int:
        """Of the ring in shared memory. Copies through registers can use only two."""
        instruction = self.problem.instruction
        if instruction.is_turing:
            return 2
        most = 5 if instruction.tensor_cores and self._has_vectors else 3
        needed = min(self.k_blocks, most) if is_fixed(self.k_blocks) else most
        return max(min(self._stages_in_room(self.block_k), needed), 2)

    @cached_property
    def slab(self) -> int:
        """The rows of sums that go through shared memory at a time."""
        rows, room = self.tile_m, self._shared_room(self.block_k)
        while rows > self.warp_shape[0] and 4 * rows * self.tile_n > room:
            rows //= 2
        return rows

    @property
    def registers(self) -> int:
        """An estimate, for one thread."""
        return self._registers(self.block_k)

    @property
    def resident(self) -> int:
        """The blocks that a multiprocessor is to hold at once."""
        return self._resident(self.block_k)

    def stage_bytes(self, block_k: int) -> int:
        return (self.tile_m + self.tile_n) * block_k * self.problem.instruction.itemsize

    @property
    def _sums(self) -> int:
        return self.tile_m * self.tile_n // self.threads

    @property
    def _has_vectors(self) -> bool:
        whole = Access.VECTORS, Access.HALF_VECTORS, Access.ROW_VECTORS
        return all(access in whole for _, access in self.sides)

    def _registers(self, block_k: int) -> int:
        instruction, (m, n) = self.problem.instruction, self.warp_shape
        fragments, copies = (m + n) // 2, 0
        for rows, access in self.sides:
            width, is_converted = access.width(instruction), access is Access.CONVERTED_VECTORS
            accesses = rows * block_k // (width * self.threads)
            words = width if is_converted else ceil_div(width * instruction.itemsize, 4)
            is_held = instruction.is_turing or is_converted or width * instruction.itemsize < 4
            is_scattered = access in (Access.ALONG_K, Access.HALF_VECTORS)  # over many rows
            copies += accesses * (1 + is_scattered + words * is_held)  # an offset, a mask, the data
        return self._sums + fragments + copies + _OTHER_REGISTERS

    def _resident(self, block_k: int) -> int:
        queued = ceil_div(usual(self.tiles) * self.split_k, self.gpu.multiprocessors)
        fitting = REGISTER_FILE // (self.threads * self._registers(block_k))
        return max(min(queued, fitting, _RESIDENT_WARPS // max(self.warps, 4)), 1)

    def _shared_room(self, block_k: int) -> int:
        return self.gpu.shared_bytes_each(self._resident(block_k))

    def _stages_in_room(self, block_k: int) -> int:
        return self._shared_room(block_k) // self.stage_bytes(block_k)


def fewest_splits(problem: GemmProblem) -> int:
    return maximum(ceil_div(problem.k, LONGEST_SPLIT), 1)


def tile_order(number: Expr, down: int, across: int) -> tuple[Expr, Expr]:
    """The row and column of a tile. They go down a band of columns before the next band begins.

    The blocks that run together then cover a square, and find most of what they read in L2.
    """
    if not is_fixed(across) or across <= _BAND:
        row, column = unflatten(number, [down, across])
        return row, column
    band, place = unflatten(number, [ceil_div(across, _BAND), down * _BAND])
    row, column = place // _BAND, place % _BAND
    if last := across % _BAND:
        is_whole = band < across // _BAND
        row = tirx.Select(is_whole, row, place // last)
        column = tirx.Select(is_whole, column, place % last)
    return row, band * _BAND + column
