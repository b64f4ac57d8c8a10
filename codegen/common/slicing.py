"""Where a slice reads."""

from layoutc.codegen.tir.builder import Expr, Index
from layoutc.ops import Slice


def slice_index(op: Slice, index: Index) -> list[Expr]:
    return [start + at * step for at, start, step in zip(index, op.starts, op.steps, strict=True)]
