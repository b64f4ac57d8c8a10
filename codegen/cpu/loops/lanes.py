"""Combining the lanes of a vector."""

from functools import partial, reduce

from layoutc.codegen.common.combiners import Combiner
from layoutc.codegen.cpu.loops.register_tile import TileValues
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import dtype_of
from layoutc.codegen.tir.view import View
from layoutc.ir import TensorType


def across_lanes(code: Code, row: TileValues, width: int, lanes: int, combiner: Combiner) -> Expr:
    """Combine a row of partial results: its halves, then the halves of that, down to one."""
    odd = []
    while width > 1:
        odd += [code.let(row(0, width - 1))] * (width % 2)
        width //= 2
        # A fresh array for each width, or LLVM would split it into scalars.
        half = View.local(code, TensorType.plain(dtype_of(row(0, 0)), (1, width)))
        for at in code.vectors(width, lanes):
            half.store(code, (0, at), combiner.combine(row(0, at), row(0, width + at)))
        row = partial(_element, half)
    return reduce(lambda a, b: code.let(combiner.combine(a, b)), odd, code.let(row(0, 0)))


def _element(view: View, *index: Expr) -> Expr:
    return view[index]
