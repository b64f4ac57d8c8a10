"""From logical indices to offsets in memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from layoutc.ir import Shape, TensorType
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


def same_memory(a: TensorType, b: TensorType) -> bool:
    """Whether the elements of both, counted in logical order, lie at the same offsets."""
    if not a.nbytes == b.nbytes == a.size * a.dtype.numpy.itemsize:
        return a == b
    return Strides.of(a).merged([range(a.rank)]) == Strides.of(b).merged([range(b.rank)])
