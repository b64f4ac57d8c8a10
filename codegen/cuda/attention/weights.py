"""How a warp's weights get from the sums of the first product into the second, as its A."""

from abc import ABC, abstractmethod
from dataclasses import replace

from tvm import tirx

from layoutc.codegen.cuda.gemm.mma import FRAGMENT_ROWS, load_b, mma, round_tf32
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gemm.swizzle import swizzled
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, TensorType

SIMT_BLOCK_K = 16  # of one trip round a loop of FMAs; all of k would overflow the instruction cache


def multiply(sums: WarpTile, a_tile: View, b_tile: View, k: int) -> None:
    block_k = k if sums.instruction.tensor_cores else SIMT_BLOCK_K
    with sums.code.loop(k // block_k) as k_block:
        corner = 0, k_block * block_k
        sums.multiply(a_tile.at(corner), b_tile.at(corner), block_k)


class WarpWeights(ABC):
    """A warp's `m` by `n` weights."""

    def __init__(self, code: Block, instruction: MathInstruction, m: int, n: int) -> None:
        self.code, self.instruction, self.m, self.n = code, instruction, m, n

    @staticmethod
    def of(code: Block, instruction: MathInstruction, m: int, n: int) -> "WarpWeights":
        kinds = {"fp32": _SharedWeights, "tf32": _Tf32Weights}
        return kinds.get(instruction.name, _HalfWeights)(code, instruction, m, n)

    def in_column_order(self, keys: View) -> View:
        """The tile `keys[key, k]`, in the order in which the first product must take them."""
        return keys

    def key(self, column: Expr) -> Expr:
        """The key that a column of scores then stands for."""
        return column

    @abstractmethod
    def take(self, weights: WarpTile) -> None: ...

    @abstractmethod
    def multiply(self, outputs: WarpTile, values: View) -> None:
        """By the tile `values[column, key]`. A barrier must come between `take` and this."""


class _SharedWeights(WarpWeights):
    """For FMAs a lane needs every weight of its rows, so they go through shared memory."""

    def __init__(self, code: Block, instruction: MathInstruction, m: int, n: int) -> None:
        super().__init__(code, instruction, m, n)
        block = swizzled(code, DType.f32, (code.threads // WARP * m, n))
        self._tile = block.at((code.thread // WARP * m, 0))

    def take(self, weights: WarpTile) -> None:
        weights.store_sums(self._tile)

    def multiply(self, outputs: WarpTile, values: View) -> None:
        multiply(outputs, self._tile, values, self.n)


class _FragmentWeights(WarpWeights):
    """A lane's sums are the very elements that it has in a fragment of A, so none moves."""

    def __init__(self, code: Block, instruction: MathInstruction, m: int, n: int) -> None:
        super().__init__(code, instruction, m, n)
        self._step = 2 * instruction.vector
        self._shape = n // self._step, m // FRAGMENT_ROWS, 4
        self._fragments = View.local(code, TensorType.plain(DType.u32, self._shape))

    def take(self, weights: WarpTile) -> None:
        with self.code.loops(self._shape, UNROLLED) as (step, fragment, register):
            row, half = 2 * fragment + register % 2, 2 * step + register // 2
            bits = self._register(weights.by_row, row, half)
            self._fragments.store(self.code, (step, fragment, register), bits)

    def multiply(self, outputs: WarpTile, values: View) -> None:
        code, instruction = self.code, self.instruction
        shape = outputs.by_row.type.shape[1] * 4 // FRAGMENT_ROWS, 4
        with code.loop(self.n // self._step, kind=UNROLLED) as step:
            b = View.local(code, TensorType.plain(DType.u32, shape))
            load_b(code, instruction, b, values.at((0, step * self._step)), is_transposed=True)
            if instruction.name == "tf32":
                round_tf32(code, b)
            mma(code, instruction, outputs.sums, self._fragments.within(step), b)

    @abstractmethod
    def _register(self, weights: View, row: Expr, half: Expr) -> Expr:
        """For one of the lane's rows, and 16 bytes of k."""


class _HalfWeights(_FragmentWeights):
    """Two neighbouring sums make a register."""

    def _register(self, weights: View, row: Expr, half: Expr) -> Expr:
        pair = weights[row, 2 * half], weights[row, 2 * half + 1]
        return tirx.call_pure_extern("uint32", f"lc_pack_{self.instruction.name}", *pair)


class _Tf32Weights(_FragmentWeights):
    """Of eight columns a lane has sums 2i and 2i + 1, but A wants i and i + 4 of it.

    So the first product takes its keys in the order 0, 4, 1, 5, 2, 6, 3, 7.
    """

    def in_column_order(self, keys: View) -> View:
        ((_, pitch),), k = keys.strides.axes
        order = Mode(self.n // 8, 8 * pitch), Mode(4, pitch), Mode(2, 4 * pitch)
        return replace(keys, strides=Strides((order, k)))

    def key(self, column: Expr) -> Expr:
        return column // 8 * 8 + column % 8 // 2 + column % 2 * 4

    def _register(self, weights: View, row: Expr, half: Expr) -> Expr:
        bits = tirx.call_pure_extern("uint32", "__float_as_uint", weights[row, half])
        return tirx.call_pure_extern("uint32", "lc_round_tf32", bits)
