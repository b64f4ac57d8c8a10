"""The ring of stages in shared memory, through which the producer feeds the consumers.

Each stage has two mbarriers. `full` ends a phase when the stage's bytes have come, and `empty` when
every warp that reads them has done so. A thread waits for the phase of its own lap, by its parity.
"""

from tvm import tirx

from layoutc.codegen.cuda.hopper.base import K_BLOCK_BYTES, CudaWgmma
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.ir import DType


def from_first_lane(code: Block, value: Expr) -> Expr:
    """It is then seen to be uniform, and ptxas cannot compute it anew in each trip of a loop."""
    return code.let(tirx.call_extern("int32", "lc_from_first_lane", value))


class Mbarriers:
    """An array of mbarriers in shared memory, each of whose phases takes so many `arrivals`.

    `origin` is the address of the block's first array.
    """

    def __init__(self, code: Block, origin: Expr, count: int, arrivals: int) -> None:
        self._code, self._count, self._arrivals = code, count, arrivals
        self._first = origin + code.shared_bytes
        code.shared(DType.i64, (count,))

    def __getitem__(self, at: Expr) -> Expr:
        return self._first + at * DType.i64.numpy.itemsize

    def initialise(self) -> None:
        with self._code.loop(self._count, kind=UNROLLED) as at:
            self._code.call("lc_mbarrier_init", self[at], self._arrivals)

    def wait(self, at: Expr, parity: Expr) -> None:
        self._code.call("lc_mbarrier_wait", self[at], parity)

    def expect(self, at: Expr, nbytes: int) -> None:
        self._code.call("lc_mbarrier_expect", self[at], nbytes)


class TmaRing:
    """A stage holds the rows of A's tile and then B's.

    It must be the block's first array, since the swizzle repeats every 1,024 bytes of an address.
    """

    def __init__(self, code: Block, kernel: CudaWgmma) -> None:
        assert code.shared_bytes == 0
        self.stages, self.rows = kernel.stages, kernel.tile_m + kernel.tile_n
        self._bytes = code.shared(DType.u8, (self.stages, self.rows, K_BLOCK_BYTES))
        window = tirx.call_pure_extern("int32", "lc_window", self.row(0, 0))
        self.origin = from_first_lane(code, window)
        self.full = Mbarriers(code, self.origin, self.stages, arrivals=1)
        self.empty = Mbarriers(code, self.origin, self.stages, arrivals=kernel.tile_warps)

    def row(self, stage: Expr, row: Expr) -> Expr:
        return address(self._bytes, (stage, row, 0))


class RingPosition:
    """The `stage` that a thread has come to, and the `parity` of its lap."""

    def __init__(self, code: Block, stages: int) -> None:
        self._code, self._stages, self._held = code, stages, code.local([2], code.index_type)
        self.stage, self.parity = self._held[0], self._held[1]
        self._move_to(code.index(0), code.index(0))

    def advance(self) -> None:
        following = self._code.let(self.stage + 1)
        wraps = tirx.EQ(following, self._stages)
        parity = tirx.Select(wraps, self.parity ^ 1, self.parity)
        self._move_to(tirx.Select(wraps, 0, following), parity)

    def skip(self, count: Expr) -> None:
        ahead = self.stage + count
        laps, stage = tirx.truncdiv(ahead, self._stages), tirx.truncmod(ahead, self._stages)
        self._move_to(stage, (self.parity + laps) % 2)

    def _move_to(self, stage: Expr, parity: Expr) -> None:
        self._code.store(self._held, [1], parity)  # first, since it comes of the old stage
        self._code.store(self._held, [0], stage)
