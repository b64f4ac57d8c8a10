"""The operands of a GEMM, and how their tiles get from global to shared memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.cuda.gemm.problem import Access
from layoutc.codegen.cuda.gpu import VECTOR_BYTES
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.tir.builder import UNROLLED, Expr, Index
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View


@dataclass(frozen=True, eq=False)
class GemmOperand:
    """A or B: a matrix of `rows` by `k`, wherever its elements lie.

    `locate` gives the index of a row's element, which counts as zero if it is outside the tensor
    along one of the `checked` axes.
    """

    view: View
    rows: int
    k: int
    access: Access
    locate: Callable[[Expr, Expr], Index]
    checked: Sequence[int] = ()

    def fetch(
        self,
        code: Block,
        tile: View,
        shape: tuple[int, int],
        corner: Index,
        group: int | None = None,
    ) -> None:
        """Start to fill a tile, with the whole block or each `group` of so many threads.

        Rows past the last repeat it, since their sums are dropped.
        """
        (height, block_k), (first_row, first_k), dtype = shape, corner, tile.type.dtype
        width = VECTOR_BYTES // dtype.numpy.itemsize if self.access is Access.VECTORS else 1
        nbytes = width * dtype.numpy.itemsize
        for row, number in self._thread_map(code, height, block_k // width, group):
            k = number * width
            index = self.locate(tirx.min(first_row + row, self.rows - 1), first_k + k)
            if self.checked:
                index = code.held(index, self.rows)
            inside = self.view.inside(index, self.checked)
            is_present = tirx.all(code.index(first_k + k) < self.k, *inside)
            if self.view.type.dtype is dtype and nbytes >= 4:  # what cp.async can copy
                places = address(tile, (row, k)), address(self.view, index)
                code.call(f"lc_cp_async{nbytes}", *places, is_present)
            else:
                (value,) = converted([self.view[index]], dtype)
                tile.store(code, (row, k), tirx.if_then_else(is_present, value, constant(0, dtype)))

    def _thread_map(
        self, code: Block, height: int, across: int, group: int | None
    ) -> Iterator[tuple[Expr, Expr]]:
        """Loop over a thread's rows, and its accesses within them."""
        if self.access is Access.VECTORS:
            # Eight lanes write at once, so they take rows that lie `across` apart, which fall on
            # different banks. With 4 vectors across, lanes 0 to 3 take row 0, lanes 4 to 7 row 4,
            # the next eight lanes rows 1 and 5, and so on.
            extents = height // 8, across, 8 // across, across
            with code.thread_loop(extents, UNROLLED, group) as (eight, near, far, k):
                yield eight * 8 + far * across + near, k
        elif self.access is Access.ALONG_K:
            with code.thread_loop([height, across], UNROLLED, group) as (row, k):
                yield row, k
        else:
            with code.thread_loop([across, height], UNROLLED, group) as (k, row):
                yield row, k
