"""`mma.sync` and its fragments.

One step multiplies 32 bytes of k, so TF32 and halves lie alike. A fragment is four registers of a
lane, for 16 rows of A or of B, and a `tile[row, k]` in shared memory is read from its origin. In a
tile that `is_transposed`, the rows lie side by side.
"""

from collections.abc import Callable

from tvm import tirx

from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.view import View

FRAGMENT_ROWS = 16
Halves = Callable[[Expr], tuple[Expr, Expr]]  # a register's half of the rows, and its half of k


def load_a(
    code: Block, instruction: MathInstruction, held: View, tile: View, is_transposed: bool = False
) -> None:
    _load(code, instruction, held, tile, is_transposed, lambda at: (at % 2, at // 2))


def load_b(
    code: Block, instruction: MathInstruction, held: View, tile: View, is_transposed: bool = False
) -> None:
    _load(code, instruction, held, tile, is_transposed, lambda at: (at // 2, at % 2))


def round_tf32(code: Block, held: View) -> None:
    """Tensor cores would cut off the low bits, and that bias grows with every layer."""
    with code.loops(held.type.shape, UNROLLED) as index:
        held.store(code, index, tirx.call_pure_extern("uint32", "lc_round_tf32", held[index]))


def mma(code: Block, instruction: MathInstruction, sums: View, a: View, b: View) -> None:
    """sums[m / 16, n / 8, 4] += a[m / 16, 4] × b[n / 16, 4]ᵀ. Turing takes each half of k alone."""
    name, halves = f"lc_mma_{instruction.packing or instruction.name}", 1
    if instruction.is_turing:
        name, halves = f"{name}_k8", 2
    with code.loops([halves, *sums.type.shape[:2]], UNROLLED) as (half, i, j):
        fragments = address(a, (i, 2 * half)), address(b, (j // 2, j % 2 * 2 + half))
        code.call(name, address(sums, (i, j, 0)), *fragments)


def _load(
    code: Block,
    instruction: MathInstruction,
    held: View,
    tile: View,
    is_transposed: bool,
    halves: Halves,
) -> None:
    lane, vector = code.thread % WARP, instruction.vector
    with code.loop(held.type.shape[0], kind=UNROLLED) as fragment:
        top = FRAGMENT_ROWS * fragment
        if is_transposed and instruction.name == "tf32":  # ldmatrix transposes only halves
            with code.loop(4, kind=UNROLLED) as register:
                down, across = halves(register)
                source = address(tile, (top + 8 * down + lane // 4, vector * across + lane % 4))
                code.call("lc_load4", address(held, (fragment, register)), source)
            return
        down, across = halves(lane // 8)  # eight lanes name the lines of each register's matrix
        row, k = top + 8 * down, vector * across
        if is_transposed:
            name, source = "lc_ldmatrix_trans", address(tile, (row, k + lane % 8))
        else:
            name, source = "lc_ldmatrix", address(tile, (row + lane % 8, k))
        code.call(name, address(held, (fragment, 0)), source)
