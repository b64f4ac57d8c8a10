"""How attention is shared out among blocks, and what each takes of a multiprocessor."""

import math
from dataclasses import dataclass
from functools import cached_property

from layoutc.codegen.cuda.attention.problem import AttentionProblem
from layoutc.codegen.cuda.gemm.problem import Access
from layoutc.codegen.cuda.gemm.swizzle import BANK_BYTES
from layoutc.codegen.cuda.gemm.tiling import LONGEST_SPLIT, MAX_REGISTERS
from layoutc.codegen.cuda.gpu import REGISTER_FILE, WARP, Gpu
from layoutc.codegen.tir.builder import ceil_div
from layoutc.ir.sizes import highest, is_fixed, maximum, minimum, usual

STEP = 16  # heads are filled up to a multiple of this with zeros
_MOST_SPLITS = 32  # one block joins them all
_FILLING_BLOCKS = 2  # for each multiprocessor; to split any further only adds work
SCHEDULERS = 4  # of a multiprocessor, each of which issues one instruction in a cycle
_OTHER_REGISTERS = 48  # of a thread: addresses, counters and what is on its way to an exponential


@dataclass(frozen=True)
class AttentionTiling:
    """A schedule, applied to one problem."""

    gpu: Gpu
    problem: AttentionProblem
    tile_m: int
    tile_n: int
    tile_v: int
    warps: int
    split_keys: int

    @property
    def threads(self) -> int:
        return self.warps * WARP

    @property
    def warp_m(self) -> int:
        return self.tile_m // self.warps

    @cached_property
    def k(self) -> int:
        """Of the first product."""
        return max(ceil_div(highest(self.problem.head), STEP), 1) * STEP

    @property
    def k_pitch(self) -> int:
        return _swizzlable(self.k, self.problem.instruction.itemsize)

    @property
    def v_pitch(self) -> int:
        return _swizzlable(self.tile_v, self.problem.instruction.itemsize)

    @property
    def output_pitch(self) -> int:
        return _swizzlable(self.tile_v, 4)

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The axes of the batch, and the tiles down and across each result."""
        problem = self.problem
        down, across = ceil_div(problem.m, self.tile_m), ceil_div(problem.width, self.tile_v)
        return *problem.batch, down, across

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def splits(self) -> int:
        """Of the keys, in each run: enough to fill the GPU, and so that no sum drifts."""
        room = self._filling // maximum(self.tiles, 1)
        wanted = minimum(ceil_div(self.problem.n, max(self.split_keys, self.tile_n)), _MOST_SPLITS)
        return maximum(minimum(wanted, room), self._fewest_splits)

    @property
    def key_tiles(self) -> int:
        """Of one split. The last splits may have fewer, or none."""
        return ceil_div(ceil_div(self.problem.n, self.tile_n), self.splits)

    @property
    def most_parts(self) -> int:
        """The blocks of a run that splits. The most splits never come with the most tiles."""
        if is_fixed(self.tiles):
            return highest(self.splits) * self.tiles
        fewest = highest(self._fewest_splits)
        filling = min(self._filling, highest(self.splits) * highest(self.tiles))
        return max(filling, fewest * highest(self.tiles) if fewest > 1 else 0)

    @cached_property
    def shared_bytes(self) -> int:
        instruction = self.problem.instruction
        operands = (self.tile_m + self.tile_n) * self.k_pitch + self.tile_n * self.v_pitch
        weights = 0 if instruction.tensor_cores else self.tile_m * self.tile_n
        outputs = self.tile_m * (self.output_pitch + 2)  # with each row's maximum and sum
        return max((operands + weights) * instruction.itemsize, 4 * outputs)

    @property
    def copies(self) -> list[tuple[int, Access, bool]]:
        """For the keys and the values: a thread's accesses, and whether they wait in registers."""
        problem, instruction, found = self.problem, self.problem.instruction, []
        for operand, access, pitch in (
            (problem.keys, problem.key_access, self.k_pitch),
            (problem.values, problem.value_access, self.v_pitch),
        ):
            width = access.width(instruction)
            is_ready = operand.source.dtype is instruction.dtypes.operand
            is_async = is_ready and width * instruction.itemsize >= 4 and not instruction.is_turing
            count = ceil_div(self.tile_n * pitch, width * self.threads)
            found.append((count, access, not is_async))
        return found

    @cached_property
    def registers(self) -> int:
        """An estimate, for one thread."""
        instruction, warp_m = self.problem.instruction, self.warp_m
        sums, widest = warp_m * (self.tile_n + self.tile_v) // WARP, max(self.tile_n, self.tile_v)
        rows = warp_m // (8 if instruction.tensor_cores else 4)
        fragments = (
            (warp_m + widest) // 4 if instruction.tensor_cores else warp_m // 2 + widest // 4
        )
        copies = [
            count * max(access.width(instruction) * instruction.itemsize // 4, 1) * is_held + count
            for count, access, is_held in self.copies
        ]
        masks = len(self.problem.masks) * (2 * rows + 16)
        return sums + fragments + 2 * rows + sum(copies) + masks + _OTHER_REGISTERS

    @property
    def fits(self) -> bool:
        return self.shared_bytes <= self.gpu.block_shared_bytes and self.registers <= MAX_REGISTERS

    @property
    def resident(self) -> int:
        """The blocks that a multiprocessor is to hold at once."""
        queued = ceil_div(usual(self.tiles) * usual(self.splits), self.gpu.multiprocessors)
        warps_of_a_scheduler = REGISTER_FILE // (SCHEDULERS * WARP * self.registers)
        by_registers = SCHEDULERS * warps_of_a_scheduler // self.warps
        by_shared = self.gpu.shared_bytes // (self.shared_bytes + self.gpu.reserved_shared_bytes)
        return max(min(queued, by_registers, by_shared), 1)

    @property
    def _filling(self) -> int:
        return _FILLING_BLOCKS * self.gpu.multiprocessors

    @property
    def _fewest_splits(self) -> int:
        return maximum(ceil_div(self.problem.n, LONGEST_SPLIT), 1)


def _swizzlable(elements: int, itemsize: int) -> int:
    """The shortest row for them that is a power of two, or a multiple of all the banks."""
    span = BANK_BYTES // itemsize
    return min(1 << (elements - 1).bit_length(), ceil_div(elements, span) * span)
