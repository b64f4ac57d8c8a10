"""What attention multiplies, and how its operands lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from layoutc.codegen.cuda.gemm.problem import Access, MathInstruction
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Shape, TensorType
from layoutc.ir.sizes import known_divisor
from layoutc.ops import Attention
from layoutc.ops.strided import StridedView


@dataclass(frozen=True)
class PlacedOperand:
    """A view of a `source` without blocks, as offsets in its memory."""

    source: TensorType
    shape: Shape
    strides: Strides
    start: int

    @classmethod
    def of(cls, view: StridedView, source: TensorType) -> Self:
        assert not source.layout.blocks
        whole = Strides.of(source)
        pitches = [modes[0].stride if modes else 0 for modes in whole.axes]
        axes = tuple(
            tuple(Mode(extent, step * pitches[axis]) for extent, axis, step in digits)
            for digits in view.axes
        )
        joined = Strides(axes).merged([[axis] for axis in range(len(axes))])
        return cls(source, view.shape, joined, whole.offset(view.starts))

    @property
    def nbytes(self) -> int:
        """Of the elements that it reads, each once."""
        read = (x.extent for modes in self.strides.axes for x in modes if x.stride != 0)
        return math.prod(read) * self.source.dtype.numpy.itemsize

    def is_contiguous(self, axis: int) -> bool:
        return self.strides.is_contiguous(axis)

    def has_runs(self, axis: int, width: int, may_overhang: bool = False) -> bool:
        """Whether an axis falls into aligned runs of so many neighbours.

        If the last `may_overhang` the axis, it must only lie within the source.
        """
        own = self.strides.axes[axis]
        if not own or own[-1].stride != 1:
            return False
        strides = [mode.stride for modes in self.strides.axes for mode in modes]
        strides.remove(1)
        end = self.source.size if may_overhang and len(own) == 1 else own[-1].extent
        return all(known_divisor(size) % width == 0 for size in (*strides, self.start, end))

    def within(self, source: View) -> View:
        """For a kernel, which gets the source."""
        type = self.source.with_shape(self.shape)
        return replace(source, type=type, strides=self.strides).shifted(self.start)


@dataclass(frozen=True)
class AttentionProblem:
    """For each of a `batch`, `m` queries and `n` keys of one `head` size, and values of a `width`.

    To the GEMM's tile copies the keys are k, which they advance along, and a head is the rows.
    """

    op: Attention
    instruction: MathInstruction
    queries: PlacedOperand
    keys: PlacedOperand
    values: PlacedOperand
    masks: tuple[PlacedOperand, ...]
    result: TensorType

    @classmethod
    def of(
        cls,
        op: Attention,
        instruction: MathInstruction,
        inputs: Sequence[TensorType],
        result: TensorType,
    ) -> Self:
        queries, keys, values, *masks = map(PlacedOperand.of, op.views_of(inputs), inputs)
        return cls(op, instruction, queries, keys, values, tuple(masks), result)

    @property
    def batch(self) -> Shape:
        return self.result.shape[:-2]

    @property
    def m(self) -> int:
        return self.result.shape[-2]

    @property
    def n(self) -> int:
        return self.keys.shape[-1]

    @property
    def head(self) -> int:
        return self.keys.shape[-2]

    @property
    def width(self) -> int:
        return self.result.shape[-1]

    @property
    def query_access(self) -> Access:
        return self._widest(self.queries, -1, Access.VECTORS, Access.HALF_VECTORS, Access.ALONG_K)

    @property
    def key_access(self) -> Access:
        """Keys that lie side by side, as a kept cache's do, stay so in shared memory."""
        if self.keys.is_contiguous(-2) or not self.keys.is_contiguous(-1):
            return self._widest(self.keys, -2, Access.ROW_VECTORS, Access.ALONG_ROWS)
        # Whatever is read past the last key only goes into scores that are masked.
        accesses = Access.VECTORS, Access.HALF_VECTORS, Access.ALONG_K
        return self._widest(self.keys, -1, *accesses, may_overhang=True)

    @property
    def value_access(self) -> Access:
        return self._widest(self.values, -1, Access.ROW_VECTORS, Access.ALONG_ROWS)

    def _widest(
        self, operand: PlacedOperand, axis: int, *accesses: Access, may_overhang: bool = False
    ) -> Access:
        """The last of them takes single elements, and so serves any operand."""
        if operand.source.dtype is self.instruction.dtypes.operand:
            for access in accesses:
                if operand.has_runs(axis, access.width(self.instruction), may_overhang):
                    return access
        return accesses[-1]
