"""One warp's share of a matrix product, on CUDA cores or on tensor cores.

Both factors lie in shared memory with the depth innermost: `left[row, k]`, `right[column, k]`.
"""

from abc import ABC, abstractmethod

from tvm import tirx

from layoutc.codegen.cuda.gpu import PACK_BYTES, WARP, Precision
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.cuda.loops.vectors import pack_along, store
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType


def factor_dtype(precision: Precision) -> DType:
    return DType.f16 if precision == "fp16" else DType.f32


def pack_depth(precision: Precision) -> int:
    """The factors in one pack."""
    return PACK_BYTES // factor_dtype(precision).numpy.itemsize


class WarpTile(ABC):
    """`rows` by `columns` sums in the registers of a warp."""

    def __init__(self, code: Block, precision: Precision, rows: int, columns: int) -> None:
        self.code, self.precision, self.rows, self.columns = code, precision, rows, columns
        self.lane = code.thread % WARP
        self.sums = self._registers(DType.f32, *self._shape)
        with code.loops(self._shape, UNROLLED) as index:
            self.sums.store(code, index, constant(0, DType.f32))

    @staticmethod
    def of(code: Block, precision: Precision, rows: int, columns: int) -> "WarpTile":
        return (_Scalar if precision == "fp32" else _Tensor)(code, precision, rows, columns)

    @property
    @abstractmethod
    def _shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def multiply(self, left: View, right: View, depth: int) -> None: ...

    @abstractmethod
    def spill(self, tile: View) -> None:
        """Store the sums by row and column."""

    def _registers(self, dtype: DType, *shape: int) -> View:
        return View.local(self.code, TensorType.plain(dtype, shape))


class _Scalar(WarpTile):
    """Lanes stand 4 down and 8 across, and their elements interleave, so no banks conflict."""

    _DOWN, _ACROSS, _PACK = 4, 8, 4

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.rows // self._DOWN, self.columns // self._ACROSS

    def _row(self, own: Expr) -> Expr:
        return own * self._DOWN + self.lane // self._ACROSS

    def _column(self, own: Expr) -> Expr:
        return own * self._ACROSS + self.lane % self._ACROSS

    def multiply(self, left: View, right: View, depth: int) -> None:
        code, (rows, columns) = self.code, self._shape
        a, b = (self._registers(DType.f32, count, self._PACK) for count in (rows, columns))
        with code.loop(depth // self._PACK, kind=UNROLLED) as pack:
            for held, tile, place in ((a, left, self._row), (b, right, self._column)):
                with code.loop(held.type.shape[0], kind=UNROLLED) as own:
                    source = address(tile, (place(own), pack * self._PACK))
                    code.call("lc_load16", address(held, (own, 0)), source)
            with code.loops([self._PACK, rows, columns], UNROLLED) as (k, i, j):
                self.sums.store(code, (i, j), self.sums[i, j] + a[i, k] * b[j, k])

    def spill(self, tile: View) -> None:
        with self.code.loops(self._shape, UNROLLED) as (i, j):
            tile.store(self.code, (self._row(i), self._column(j)), self.sums[i, j])


class _Tensor(WarpTile):
    """Products of 16 by 8 over two packs of depth. In bytes, TF32 and float16 lie alike."""

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.rows // 16, self.columns // 8, 4

    def multiply(self, left: View, right: View, depth: int) -> None:
        code, lane, pack = self.code, self.lane, pack_depth(self.precision)
        a, b = (self._registers(DType.u32, count // 16, 4) for count in (self.rows, self.columns))
        with code.loop(depth // (2 * pack), kind=UNROLLED) as step:
            # The left fragments go down first, and the right ones into the depth.
            self._load(a, left, lane % 16, (2 * step + lane // 16) * pack)
            self._load(b, right, lane // 16 * 8 + lane % 8, (2 * step + lane // 8 % 2) * pack)
            with code.loops(self._shape[:2], UNROLLED) as (i, j):
                factors = address(a, (i, 0)), address(b, (j // 2, j % 2 * 2))
                code.call(f"lc_mma_{self.precision}", address(self.sums, (i, j, 0)), *factors)

    def _load(self, held: View, tile: View, row: Expr, k: Expr) -> None:
        code = self.code
        with code.loop(held.type.shape[0], kind=UNROLLED) as at:
            code.call(
                "lc_load_fragments", address(held, (at, 0)), address(tile, (16 * at + row, k))
            )
        if self.precision == "tf32":
            with code.loops(held.type.shape, UNROLLED) as index:
                held.store(
                    code, index, tirx.call_pure_extern("uint32", "lc_round_tf32", held[index])
                )

    def spill(self, tile: View) -> None:
        with self.code.loops([*self._shape[:2], 2], UNROLLED) as (i, j, half):
            corner = 16 * i + 8 * half + self.lane // 4, 8 * j + self.lane % 4 * 2
            pair = [self.sums[i, j, 2 * half + at] for at in range(2)]
            store(self.code, tile, pack_along(corner, 1, 2), pair)
