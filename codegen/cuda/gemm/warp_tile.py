"""One warp's share of a GEMM, on CUDA cores or on tensor cores.

The sums stay in registers. Both operands lie in shared memory with k innermost, as `a[row, k]` and
`b[column, k]`, and go through registers one fragment at a time.
"""

from abc import ABC, abstractmethod

from tvm import tirx

from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.cuda.loops.vectors import store, vector_along
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType


class WarpTile(ABC):
    """`m` by `n` sums in the registers of a warp."""

    def __init__(self, code: Block, instruction: MathInstruction, m: int, n: int) -> None:
        self.code, self.instruction, self.m, self.n = code, instruction, m, n
        self.lane = code.thread % WARP
        self.sums = self._registers(instruction.dtypes.accumulator, *self._shape)
        with code.loops(self._shape, UNROLLED) as index:
            self.sums.store(code, index, constant(0, self.sums.type.dtype))

    @staticmethod
    def of(code: Block, instruction: MathInstruction, m: int, n: int) -> "WarpTile":
        kind = _TensorCoreTile if instruction.tensor_cores else _SimtTile
        return kind(code, instruction, m, n)

    @property
    @abstractmethod
    def _shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def multiply(self, a_tile: View, b_tile: View, block_k: int) -> None: ...

    @abstractmethod
    def store_sums(self, tile: View) -> None:
        """Store the sums by row and column."""

    def _registers(self, dtype: DType, *shape: int) -> View:
        return View.local(self.code, TensorType.plain(dtype, shape))


class _SimtTile(WarpTile):
    """Lanes stand 4 down and 8 across, and their elements interleave, so no banks conflict."""

    _DOWN, _ACROSS, _VECTOR = 4, 8, 4

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.m // self._DOWN, self.n // self._ACROSS

    def _row(self, own: Expr) -> Expr:
        return own * self._DOWN + self.lane // self._ACROSS

    def _column(self, own: Expr) -> Expr:
        return own * self._ACROSS + self.lane % self._ACROSS

    def multiply(self, a_tile: View, b_tile: View, block_k: int) -> None:
        code, (rows, columns) = self.code, self._shape
        a, b = (self._registers(DType.f32, count, self._VECTOR) for count in (rows, columns))
        with code.loop(block_k // self._VECTOR, kind=UNROLLED) as vector:
            for held, tile, place in ((a, a_tile, self._row), (b, b_tile, self._column)):
                with code.loop(held.type.shape[0], kind=UNROLLED) as own:
                    source = address(tile, (place(own), vector * self._VECTOR))
                    code.call("lc_load16", address(held, (own, 0)), source)
            with code.loops([self._VECTOR, rows, columns], UNROLLED) as (k, i, j):
                self.sums.store(code, (i, j), self.sums[i, j] + a[i, k] * b[j, k])

    def store_sums(self, tile: View) -> None:
        with self.code.loops(self._shape, UNROLLED) as (i, j):
            tile.store(self.code, (self._row(i), self._column(j)), self.sums[i, j])


class _TensorCoreTile(WarpTile):
    """`mma.sync` on 16 by 8 sums, over two vectors of k. In bytes, TF32 and float16 lie alike."""

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.m // 16, self.n // 8, 4

    def multiply(self, a_tile: View, b_tile: View, block_k: int) -> None:
        code, lane, vector = self.code, self.lane, self.instruction.vector
        a, b = (self._registers(DType.u32, count // 16, 4) for count in (self.m, self.n))
        with code.loop(block_k // (2 * vector), kind=UNROLLED) as step:
            # A's fragments go along m first, and B's along k.
            self._load(a, a_tile, lane % 16, (2 * step + lane // 16) * vector)
            self._load(b, b_tile, lane // 16 * 8 + lane % 8, (2 * step + lane // 8 % 2) * vector)
            with code.loops(self._shape[:2], UNROLLED) as (i, j):
                fragments = address(a, (i, 0)), address(b, (j // 2, j % 2 * 2))
                code.call(
                    f"lc_mma_{self.instruction.name}", address(self.sums, (i, j, 0)), *fragments
                )

    def _load(self, held: View, tile: View, row: Expr, k: Expr) -> None:
        code = self.code
        with code.loop(held.type.shape[0], kind=UNROLLED) as at:
            source = address(tile, (16 * at + row, k))
            code.call("lc_ldmatrix", address(held, (at, 0)), source)
        if self.instruction.name == "tf32":
            with code.loops(held.type.shape, UNROLLED) as index:
                rounded = tirx.call_pure_extern("uint32", "lc_round_tf32", held[index])
                held.store(code, index, rounded)

    def store_sums(self, tile: View) -> None:
        with self.code.loops([*self._shape[:2], 2], UNROLLED) as (i, j, half):
            corner = 16 * i + 8 * half + self.lane // 4, 8 * j + self.lane % 4 * 2
            pair = [self.sums[i, j, 2 * half + at] for at in range(2)]
            store(self.code, tile, vector_along(corner, 1, 2), pair)
