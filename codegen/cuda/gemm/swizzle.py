"""Arrays in shared memory whose rows spread over the banks without any padding.

Within each run of 128 bytes, which covers the banks once, the number of a 16-byte vector is XORed
with a pattern that changes from row to row. A column of vectors then falls on different banks, and
so does a row. For rows of 32, 64 and 128 bytes these are the patterns of Hopper's tensor maps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layoutc.codegen.cuda.gpu import VECTOR_BYTES
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.view import View
from layoutc.ir import DType

BANK_BYTES = 128  # of all the banks together


@dataclass(frozen=True, eq=False, kw_only=True)
class SwizzledView(View):
    """Permutes each `span` of vectors, by the `pattern` of an element's unswizzled offset."""

    span: int
    pattern: Callable[[Expr], Expr]

    @classmethod
    def of(cls, view: View, span: int, pattern: Callable[[Expr], Expr]) -> "SwizzledView":
        return cls(view.type, view.buffer, view.strides, view.base, span=span, pattern=pattern)

    def offset(self, position: Sequence[Expr]) -> Expr:
        """All but the XOR stays linear, so that unrolled accesses differ only by constants."""
        plain, width = super().offset(position), VECTOR_BYTES // self.type.dtype.numpy.itemsize
        vector = (plain // width % self.span) ^ self.pattern(plain)
        return plain // (width * self.span) * (width * self.span) + vector * width + plain % width


def swizzled(code: Block, dtype: DType, shape: Sequence[int], unit: int = VECTOR_BYTES) -> View:
    """An array of which neighbouring rows can be read at once, `unit` bytes from each."""
    view, row_bytes = code.shared(dtype, shape), shape[-1] * dtype.numpy.itemsize
    units = math.gcd(row_bytes // unit, BANK_BYTES // unit)
    if units == 1:  # the rows fall on different banks as they are
        return view
    period, vectors = shape[-1] * (BANK_BYTES // unit // units), unit // VECTOR_BYTES
    return SwizzledView.of(view, units * vectors, lambda at: at // period % units * vectors)


def swizzled_sums(
    code: Block, shape: Sequence[int], run: int, width: int, dtype: DType = DType.f32
) -> View:
    """32-bit sums, of which a warp writes 32 bytes in each of four rows that lie `run` apart.

    They are read along the rows, `width` by each thread. If that is two vectors, eight threads
    span the banks twice, so the two change places in every other span.
    """
    span = BANK_BYTES // 4

    def pattern(at: Expr) -> Expr:
        return at // max(run * shape[-1], span) % 4 * 2 + (at // span % 2 if width > 4 else 0)

    return SwizzledView.of(code.shared(dtype, shape), BANK_BYTES // VECTOR_BYTES, pattern)
