"""The factors of a matrix product, and how their tiles get from global to shared memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from tvm import tirx

from layoutc.codegen.cuda.gemm.warp_tile import factor_dtype, pack_depth
from layoutc.codegen.cuda.gpu import PACK_BYTES, Precision
from layoutc.codegen.cuda.loops.block import Block, address
from layoutc.codegen.cuda.loops.vectors import Index
from layoutc.codegen.tir.builder import UNROLLED, Expr
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType


class Access(Enum):
    """What neighbouring threads read. The value is the instructions for a pack, or 4 factors."""

    PACKS = 10
    ALONG_DEPTH = 80
    ALONG_ROWS = 100

    @classmethod
    def to(cls, type: TensorType, axis: int, run: int, precision: Precision) -> "Access":
        """For a tensor whose depth follows an axis, in runs that start at multiples of `run`."""
        pack, digits = pack_depth(precision), Strides.of(type).axes[axis]
        if not digits or digits[-1].stride != 1:
            return cls.ALONG_ROWS
        block = type.layout.block(axis)
        is_whole = run % pack == 0 and (type.shape[axis] if block == 1 else block) % pack == 0
        return cls.PACKS if is_whole and type.dtype is factor_dtype(precision) else cls.ALONG_DEPTH


@dataclass(frozen=True, eq=False)
class Factor:
    """A matrix of `rows` by `depth`, wherever its elements lie.

    `locate` gives the index of a row's element, which counts as zero if it is outside the tensor
    along one of the `checked` axes.
    """

    view: View
    rows: int
    depth: int
    access: Access
    locate: Callable[[Expr, Expr], Index]
    checked: Sequence[int] = ()

    def _shares(
        self, code: Block, height: int, across: int, team: int | None
    ) -> Iterator[tuple[Expr, Expr]]:
        """Loop over a thread's rows, and its accesses within them."""
        if self.access is Access.PACKS:
            # Eight lanes write at once. Rows that lie `across` apart fall on different banks.
            extents = height // 8, across, 8 // across, across
            with code.shared_out(extents, UNROLLED, team) as (eight, near, far, k):
                yield eight * 8 + far * across + near, k
        elif self.access is Access.ALONG_DEPTH:
            with code.shared_out([height, across], UNROLLED, team) as (row, k):
                yield row, k
        else:
            with code.shared_out([across, height], UNROLLED, team) as (k, row):
                yield row, k

    def fetch(
        self,
        code: Block,
        tile: View,
        shape: tuple[int, int],
        corner: Index,
        team: int | None = None,
    ) -> None:
        """Start to fill a tile. Rows past the last repeat it, since their sums are dropped."""
        (height, depth), dtype = shape, tile.type.dtype
        width = PACK_BYTES // dtype.numpy.itemsize if self.access is Access.PACKS else 1
        for row, number in self._shares(code, height, depth // width, team):
            k = number * width
            index = self.locate(tirx.min(corner[0] + row, self.rows - 1), corner[1] + k)
            is_present = tirx.all(
                code.index(corner[1] + k) < self.depth, *self.view.inside(index, self.checked)
            )
            nbytes = width * dtype.numpy.itemsize
            if self.view.type.dtype is dtype and nbytes >= 4:
                places = address(tile, (row, k)), address(self.view, index)
                code.call(f"lc_fetch{nbytes}", *places, is_present)
            else:
                (value,) = converted([self.view[index]], dtype)
                tile.store(code, (row, k), tirx.if_then_else(is_present, value, constant(0, dtype)))
