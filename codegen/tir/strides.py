"""From logical indices to offsets in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from layoutc.ir import Layout, Shape, TensorType
from layoutc.ops.axes import replace_at


class Digit(NamedTuple):
    extent: int
    stride: int


@dataclass(frozen=True)
class Strides:
    """Each axis counts in digits, outermost first: one for a plain axis, two for a blocked one.

    Digits that continue each other in memory are joined, so that merging axes brings in a
    division only where the layout needs it. An axis of size 1 has none, and ignores its index.
    """

    axes: tuple[tuple[Digit, ...], ...]

    @classmethod
    def of(cls, type: TensorType) -> Strides:
        layout = type.layout
        owners = (*layout.order, *(axis for axis, _ in layout.blocks))
        axes: list[list[Digit]] = [[] for _ in type.shape]
        stride = 1
        for axis, extent in zip(owners[::-1], layout.physical_shape(type.shape)[::-1], strict=True):
            axes[axis].insert(0, Digit(min(extent, type.shape[axis]), stride))
            stride *= extent
        return cls(tuple(map(_joined, axes)))

    def offset(self, index: Sequence[Any]) -> Any:
        """The offset in elements. Indices are integers or TVM expressions."""
        total = 0
        for digits, position in zip(self.axes, index, strict=True):
            for digit in digits[:0:-1]:
                total += position % digit.extent * digit.stride
                position //= digit.extent
            if digits:
                total += position * digits[0].stride
        return total

    def stretched(self, shape: Shape) -> Strides:
        """Broadcast the axes of size 1."""
        pairs = zip(self.axes, shape, strict=True)
        return Strides(tuple(digits or _joined([Digit(size, 0)]) for digits, size in pairs))

    def merged(self, groups: Sequence[Sequence[int]]) -> Strides:
        """One axis for each group of axes. Only a group's first axis may have padding."""
        return Strides(tuple(_joined(d for a in group for d in self.axes[a]) for group in groups))

    def sampled(self, axis: int, count: int, step: int) -> Strides:
        """Every `step`-th element of an axis that is not blocked."""
        digits = _joined(Digit(count, digit.stride * step) for digit in self.axes[axis])
        return Strides(replace_at(self.axes, axis, digits))

    def is_contiguous(self, axis: int) -> bool:
        return not self.axes[axis] or self.axes[axis][-1].stride == 1


def _joined(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    joined: list[Digit] = []
    for digit in digits:
        if digit.extent == 1:
            continue
        if joined and joined[-1].stride == digit.extent * digit.stride:
            digit = Digit(joined.pop().extent * digit.extent, digit.stride)
        joined.append(digit)
    return tuple(joined)


def reshaped(type: TensorType, shape: Shape) -> TensorType | None:
    """The layout in which a tensor's memory holds it reshaped, if there is one."""
    digits = list(Strides.of(type).merged([range(type.rank)]).axes[0])
    outer: dict[int, float] = {}  # each axis's outermost stride
    blocks: dict[int, Digit] = {}
    for axis, size in enumerate(shape):
        own = []
        while size > 1 and digits:
            extent, stride = digits.pop(0)
            if extent > size:
                digits.insert(0, Digit(extent // size, stride))
                extent, stride = size, stride * (extent // size)
            own.append(Digit(extent, stride))
            size //= extent
        # An axis of size 1 may stand anywhere; it stays beside the one before it.
        outer[axis] = own[0].stride if own else outer.get(axis - 1, math.inf)
        if len(own) > 1:
            blocks[axis] = own[-1]
    layout = Layout(
        tuple(sorted(outer, key=lambda axis: -outer[axis])),
        tuple(
            (axis, blocks[axis].extent) for axis in sorted(blocks, key=lambda a: -blocks[a].stride)
        ),
    )
    result = TensorType(type.dtype, shape, layout)
    return result if same_memory(type, result) else None


def same_memory(a: TensorType, b: TensorType) -> bool:
    """Whether the elements of both, counted in logical order, lie at the same offsets."""
    if not a.nbytes == b.nbytes == a.size * a.dtype.numpy.itemsize:
        return a == b
    return Strides.of(a).merged([range(a.rank)]) == Strides.of(b).merged([range(b.rank)])


def mergeable_axes(inputs: Sequence[TensorType], result: TensorType) -> list[list[int]]:
    """Runs of axes along which every operand is contiguous, or broadcast, throughout."""
    operands = [Strides.of(type).stretched(result.shape) for type in (*inputs, result)]
    groups: list[list[int]] = []
    for axis in result.layout.order:
        if groups and all(len(x.merged([[*groups[-1], axis]]).axes[0]) <= 1 for x in operands):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups
