"""One warp's share of a GEMM, on CUDA cores or on tensor cores.

The sums stay in registers. The operands lie in shared memory as `a[row, k]` and `b[column, k]`, and
go through registers a step of k at a time. There are two slots for those fragments, so that a step
can be loaded while the one before it is multiplied.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

from tvm import tirx

from layoutc.codegen.cuda.gemm.mma import FRAGMENT_ROWS, load_a, load_b, mma, round_tf32
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.cuda.loops.vectors import store, vector_along
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType


class WarpTile(ABC):
    """`m` by `n` sums in the registers of a warp.

    `transposed` says of A's tile and of B's whether its rows lie side by side, and not its k.
    """

    step: int  # of k
    runs: tuple[int, int]  # how many neighbouring rows a lane has, and neighbouring columns
    by_row: View  # a lane's sums, by its own rows and columns
    row_lanes: tuple[int, ...]  # the bits of a lane's number that do not change its rows

    def __init__(self, code: Block, instruction: MathInstruction, shape: tuple[int, ...]) -> None:
        self.code, self.instruction, self.lane = code, instruction, code.thread % WARP
        self.sums = self._registers(instruction.dtypes.accumulator, *shape)
        with code.loops(shape, UNROLLED) as index:
            self.sums.store(code, index, constant(0, self.sums.type.dtype))

    @staticmethod
    def of(
        code: Block,
        instruction: MathInstruction,
        m: int,
        n: int,
        transposed: tuple[bool, bool] = (False, False),
        is_b_rounded: bool = False,
    ) -> "WarpTile":
        if instruction.tensor_cores:
            return _TensorCoreTile(code, instruction, m, n, transposed, is_b_rounded)
        return _SimtTile(code, instruction, m, n, transposed)

    def multiply(self, a_tile: View, b_tile: View, block_k: int) -> None:
        """All the steps of a k-block, each loaded when it is due."""
        with self.code.loop(block_k // self.step, kind=UNROLLED) as step:
            self.load(0, a_tile, b_tile, step * self.step)
            self.multiply_loaded(0)

    @abstractmethod
    def load(self, slot: int, a_tile: View, b_tile: View, k: Expr) -> None:
        """The fragments of the step from k on."""

    @abstractmethod
    def multiply_loaded(self, slot: int) -> None: ...

    @abstractmethod
    def row(self, own: Expr) -> Expr:
        """Where one of this lane's rows lies in the warp's tile."""

    @abstractmethod
    def column(self, own: Expr) -> Expr: ...

    def store_sums(self, tile: View) -> None:
        """Store the sums by row and column."""
        (rows, columns), run = self.by_row.type.shape, self.runs[1]
        with self.code.loops([rows, columns // run], UNROLLED) as (i, j):
            vector = vector_along((self.row(i), self.column(j * run)), 1, run)
            store(self.code, tile, vector, [self.by_row[i, j * run + at] for at in range(run)])

    def _registers(self, dtype: DType, *shape: int) -> View:
        return View.local(self.code, TensorType.plain(dtype, shape))


class _SimtTile(WarpTile):
    """Lanes stand 4 down and 8 across, and take turns at runs of rows and of columns.

    Each four lanes are a square, since a wide load serves lanes that are one or two apart at once.
    """

    _LANES = 4, 8
    row_lanes = 1, 4, 8

    def __init__(
        self,
        code: Block,
        instruction: MathInstruction,
        m: int,
        n: int,
        transposed: tuple[bool, bool],
    ) -> None:
        shape = rows, columns = m // self._LANES[0], n // self._LANES[1]
        super().__init__(code, instruction, shape)
        self.by_row, self._transposed, lane = self.sums, transposed, self.lane
        self._place = lane // 2 % 2 * 2 + lane // 16, lane // 4 % 4 * 2 + lane % 2
        self.step = 4 if rows * columns <= 32 else 2  # as the registers allow
        # A run is one load if it lies side by side. If not, a turn is eight rows, like the swizzle.
        self.runs = (min(rows, 4) if transposed[0] else 2, min(columns, 4) if transposed[1] else 1)
        self._slots = [
            [self._registers(instruction.dtypes.operand, count * self.step) for count in shape]
            for _ in range(2)
        ]

    def load(self, slot: int, a_tile: View, b_tile: View, k: Expr) -> None:
        code = self.code
        for side, tile in enumerate((a_tile, b_tile)):
            count = self.sums.type.shape[side]
            rows, ks = (self.runs[side], 1) if self._transposed[side] else (1, self.step)
            with code.loops([self.step // ks, count // rows], UNROLLED) as (j, i):
                held = address(self._slots[slot][side], [self._register(side, i * rows, j)])
                source = address(tile, (self._line(side, i * rows), k + j))
                code.call(f"lc_load{4 * rows * ks}", held, source)

    def multiply_loaded(self, slot: int) -> None:
        a, b = self._slots[slot]
        with self.code.loops([self.step, *self.sums.type.shape], UNROLLED) as (k, i, j):
            x, y = a[self._register(0, i, k),], b[self._register(1, j, k),]
            if packing := self.instruction.packing:
                total = tirx.call_pure_extern("int32", f"lc_dot_{packing}", self.sums[i, j], x, y)
            else:
                total = self.sums[i, j] + x * y
            self.sums.store(self.code, (i, j), total)

    def row(self, own: Expr) -> Expr:
        return self._line(0, own)

    def column(self, own: Expr) -> Expr:
        return self._line(1, own)

    def _line(self, side: int, own: Expr) -> Expr:
        run = self.runs[side]
        return (own // run * self._LANES[side] + self._place[side]) * run + own % run

    def _register(self, side: int, own: Expr, k: Expr) -> Expr:
        count = self.sums.type.shape[side]
        return k * count + own if self._transposed[side] else own * self.step + k


class _TensorCoreTile(WarpTile):
    """`mma.sync` on each 16 by 8 sums."""

    runs = row_lanes = 1, 2

    def __init__(
        self,
        code: Block,
        instruction: MathInstruction,
        m: int,
        n: int,
        transposed: tuple[bool, bool],
        is_b_rounded: bool,
    ) -> None:
        super().__init__(code, instruction, (m // FRAGMENT_ROWS, n // 8, 4))
        pairs = Strides.of(self.sums.type.with_shape((m // FRAGMENT_ROWS, n // 8, 2, 2)))
        type = self.sums.type.with_shape((m // 8, n // 4))
        self.by_row = replace(self.sums, type=type, strides=pairs.merged([[0, 2], [1, 3]]))
        self._is_b_rounded = is_b_rounded
        self._transposed, self.step = transposed, 2 * instruction.vector
        self._slots = [
            [self._registers(DType.u32, rows // FRAGMENT_ROWS, 4) for rows in (m, n)]
            for _ in range(2)
        ]

    def load(self, slot: int, a_tile: View, b_tile: View, k: Expr) -> None:
        a, b = self._slots[slot]
        load_a(self.code, self.instruction, a, a_tile.at((0, k)), self._transposed[0])
        load_b(self.code, self.instruction, b, b_tile.at((0, k)), self._transposed[1])

    def multiply_loaded(self, slot: int) -> None:
        a, b = self._slots[slot]
        if self.instruction.name == "tf32" and not self.instruction.packing:
            for held in [a] if self._is_b_rounded else [a, b]:
                round_tf32(self.code, held)
        mma(self.code, self.instruction, self.sums, a, b)

    def row(self, own: Expr) -> Expr:
        return own * 8 + self.lane // 4

    def column(self, own: Expr) -> Expr:
        return own // 2 * 8 + self.lane % 4 * 2 + own % 2
