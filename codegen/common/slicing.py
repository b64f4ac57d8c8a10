"""Where a slice reads.

Its start is a scalar argument where it can be, so that the parts of a split, or the steps of an
unrolled sequence, all run one kernel.
"""

from dataclasses import replace

from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import TensorType
from layoutc.ops import Slice


def split_start(op: Slice, data: TensorType) -> tuple[int, Slice]:
    """The part of a slice's start that is a mere offset in memory, and the slice from there on."""
    origin = [
        start if step >= 0 and start % data.layout.block(axis) == 0 else 0
        for axis, (start, step) in enumerate(zip(op.starts, op.steps, strict=True))
    ]
    rest = tuple(start - moved for start, moved in zip(op.starts, origin, strict=True))
    return Strides.of(data).offset(origin), replace(op, starts=rest)


def slice_index(op: Slice, index: Index) -> list[Expr]:
    return [start + at * step for at, start, step in zip(index, op.starts, op.steps, strict=True)]
