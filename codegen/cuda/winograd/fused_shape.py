"""The sizes of one block of the fused kernels, what it needs, and what it costs."""

from dataclasses import dataclass

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gemm.swizzle import BANK_BYTES
from layoutc.codegen.cuda.gpu import REGISTER_FILE, WARP, Gpu
from layoutc.codegen.tir.builder import ceil_div

_SCHEDULERS = 4  # of a multiprocessor
PRODUCERS = _SCHEDULERS * WARP
ROWS_PER_STAGE = 2  # of positions
FMA_PADDING = 4  # after each row of a tile in shared memory, to spread the rows over banks

_MOST_STAGES = 4
_MOST_PRODUCER_VALUES = 72
_TURING_MMA_REGISTERS = 48  # that a consumer needs besides its sums
_TRANSFORM_OPERATIONS = {4: 32, 6: 168}  # for one channel of one tile, by its side
_INSTRUCTIONS_PER_FMA = 1.12  # of a consumer
_EXPOSED_LOADS = 0.2  # the share of their time that FMAs do not hide, as in a GEMM
_HANDOVER_CYCLES = 100  # at each stage, with no other block to fill the gap
_SUMS_PER_CYCLE = 10  # through shared memory, the output transform and the epilogue


@dataclass(frozen=True)
class FusedBlockShape:
    """A block has the sums of `m` tiles and `n` filters, at `side` by `side` positions."""

    gpu: Gpu
    instruction: MathInstruction
    side: int
    m: int
    n: int

    @property
    def k(self) -> int:
        """The channels of a k-block: a sector of memory, and one step of a tensor core."""
        return 2 * self.instruction.vector

    @property
    def steps(self) -> int:
        """The stages that one k-block fills."""
        return self.side // ROWS_PER_STAGE

    @property
    def consumer_warps(self) -> int:
        return ROWS_PER_STAGE * self.side

    @property
    def threads(self) -> int:
        return PRODUCERS + self.consumer_warps * WARP

    @property
    def producer_channels(self) -> int:
        return self.m * self.k // PRODUCERS

    @property
    def stages(self) -> int:
        rows = self.m + self.n + (0 if self.instruction.tensor_cores else 2 * FMA_PADDING)
        stage_bytes = self.consumer_warps * rows * self.k * self.instruction.itemsize
        most = _MOST_STAGES // self.steps * self.steps  # whole k-blocks are cheap to count
        return min(self.gpu.block_shared_bytes // stage_bytes, most)

    @property
    def fits(self) -> bool:
        sums_bytes = 4 * self.consumer_warps * self.m * self.n
        has_room = self.stages >= 2 and sums_bytes <= self.gpu.block_shared_bytes
        return has_room and not self._spills

    @property
    def _spills(self) -> bool:
        instruction, sums = self.instruction, self.steps * self.m * self.n // WARP
        spare = REGISTER_FILE // self.threads - sums
        if instruction.is_turing and instruction.tensor_cores and spare < _TURING_MMA_REGISTERS:
            return True
        return self.side**2 * self.producer_channels > _MOST_PRODUCER_VALUES

    def cycles(self, channels: int, blocks: int) -> float:
        """For so many blocks. A multiprocessor holds one, so nothing hides its start or its end."""
        k_block = self._k_block_cycles(min(blocks, self.gpu.multiprocessors))
        ends = 3 * costs.LATENCY + self.side**2 * self.m * self.n / _SUMS_PER_CYCLE
        waves = ceil_div(blocks, self.gpu.multiprocessors)
        return waves * (ceil_div(channels, self.k) * k_block + ends)

    def _k_block_cycles(self, running: int) -> float:
        """The slowest of arithmetic, issuing, the producers, shared memory and L2."""
        gpu, instruction, positions = self.gpu, self.instruction, self.side**2
        products, inputs = positions * self.m * self.n * self.k, self.m * self.k
        conversions = 2.5 * positions if instruction.dtypes.operand.is_half else 0
        transforms = inputs * (_TRANSFORM_OPERATIONS[self.side] + conversions)
        producing = (transforms + 2.5 * positions * inputs) / PRODUCERS
        if instruction.tensor_cores:
            arithmetic, issuing = products / gpu.multiply_rate(instruction.name), producing
        else:
            arithmetic = (products + transforms) / gpu.fma_rate
            issuing = producing + _INSTRUCTIONS_PER_FMA * products / (_SCHEDULERS * WARP)
        # A producer waits for its loads, and a lone warp issues in every other cycle.
        loads = 1 + (self.steps if instruction.is_turing else 0)
        producer = loads * costs.LATENCY + 2 * producing
        nbytes = positions * (self.m + self.n) * self.k * instruction.itemsize
        shared = nbytes * (2 if instruction.tensor_cores else 3.6) / BANK_BYTES  # as in a GEMM
        fetching = nbytes * running / gpu.l2_rate
        if not instruction.tensor_cores:
            arithmetic += _EXPOSED_LOADS * (shared + fetching)
        return max(arithmetic, issuing, producer, shared, fetching) + self.steps * _HANDOVER_CYCLES
