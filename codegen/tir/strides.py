"""From logical indices to offsets in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from layoutc.codegen.tir.sizes import divided
from layoutc.ir import Layout, Shape, TensorType
from layoutc.ir.sizes import highest, is_fixed


class Mode(NamedTuple):
    """An extent and its stride in elements, as in a CuTe layout."""

    extent: int
    stride: int


@dataclass(frozen=True)
class Strides:
    """For each axis its modes, outermost first: one for a plain axis, two for a blocked one.

    Modes that continue each other in memory are joined, so that merging axes brings in a
    division only where the layout needs it. An axis of size 1 has none, and ignores its index.
    """

    axes: tuple[tuple[Mode, ...], ...]

    @classmethod
    @lru_cache(maxsize=4096)
    def of(cls, type: TensorType) -> Strides:
        layout = type.layout
        owners = (*layout.order, *(axis for axis, _ in layout.blocks))
        axes: list[list[Mode]] = [[] for _ in type.shape]
        stride = 1
        for axis, extent in zip(owners[::-1], layout.physical_shape(type.shape)[::-1], strict=True):
            size = type.shape[axis]
            axes[axis].insert(0, Mode(min(extent, size) if is_fixed(size) else extent, stride))
            stride *= extent
        return cls(tuple(map(_joined, axes)))

    def offset(self, index: Sequence[Any]) -> Any:
        """The offset in elements. Indices are integers or TVM expressions."""
        total = 0
        for modes, position in zip(self.axes, index, strict=True):
            for at in range(len(modes) - 1, 0, -1):
                count = math.prod(mode.extent for mode in modes[: at + 1])
                position, digit = divided(position, modes[at].extent, count)
                total += digit * modes[at].stride
            if modes:
                total += position * modes[0].stride
        return total

    def stretched(self, shape: Shape) -> Strides:
        """Broadcast the axes of size 1."""
        pairs = zip(self.axes, shape, strict=True)
        return Strides(tuple(modes or _joined([Mode(size, 0)]) for modes, size in pairs))

    def merged(self, groups: Sequence[Sequence[int]]) -> Strides:
        """One axis for each group of axes. Only a group's first axis may have padding."""
        merged = []
        for group in groups:
            merged.append(_joined(mode for axis in group for mode in self.axes[axis]))
        return Strides(tuple(merged))

    def sampled(self, axis: int, count: int, step: int) -> Strides:
        """Every `step`-th element of an axis that is not blocked."""
        modes = _joined(Mode(count, mode.stride * step) for mode in self.axes[axis])
        return Strides((*self.axes[:axis], modes, *self.axes[axis + 1 :]))

    def is_contiguous(self, axis: int) -> bool:
        return not self.axes[axis] or self.axes[axis][-1].stride == 1


def _joined(modes: Iterable[Mode]) -> tuple[Mode, ...]:
    joined: list[Mode] = []
    for mode in modes:
        if mode.extent == 1:
            continue
        if joined and joined[-1].stride == mode.extent * mode.stride:
            mode = Mode(joined.pop().extent * mode.extent, mode.stride)
        joined.append(mode)
    return tuple(joined)


def major_to_minor(type: TensorType) -> list[int]:
    """The axes not of size 1, from the one that moves slowest in memory to the fastest."""
    blocked = [axis for axis, _ in type.layout.blocks]
    order = [*(axis for axis in type.layout.order if axis not in blocked), *blocked]
    return [axis for axis in order if type.shape[axis] != 1]


def minor_axis(type: TensorType) -> int | None:
    """The axis that lies innermost, unless the tensor has one element."""
    axes = major_to_minor(type)
    return axes[-1] if axes else None


def reshaped(type: TensorType, shape: Shape) -> TensorType | None:
    """The layout in which a tensor's memory holds it reshaped, if there is one."""
    modes = list(Strides.of(type).merged([range(type.rank)]).axes[0])
    if not is_fixed(*type.shape, *shape) and same_memory(type, type.with_shape(type.shape)):
        return type.with_shape(shape)  # a guard may be all that makes the sizes agree
    outer: dict[int, float] = {}  # each axis's outermost stride
    blocks: dict[int, Mode] = {}
    for axis, size in enumerate(shape):
        own = []
        while size != 1 and modes:
            extent, stride = modes.pop(0)
            if 0 in (extent, size):
                return None
            if extent != size and extent % size == 0:
                modes.insert(0, Mode(extent // size, stride))
                extent, stride = size, stride * (extent // size)
            if size % extent != 0:
                return None
            own.append(Mode(extent, stride))
            size //= extent
        # An axis of size 1 may stand anywhere; it stays beside the one before it.
        outer[axis] = highest(own[0].stride) if own else outer.get(axis - 1, math.inf)
        if len(own) > 1:
            blocks[axis] = own[-1]
    if not is_fixed(*(mode.extent for mode in blocks.values())):
        return None
    order = sorted(outer, key=lambda axis: -outer[axis])
    blocked = sorted(blocks, key=lambda axis: -highest(blocks[axis].stride))
    layout = Layout(tuple(order), tuple((axis, blocks[axis].extent) for axis in blocked))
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

    def continues(x: Strides, group: list[int], axis: int) -> bool:
        is_padded = math.prod(mode.extent for mode in x.axes[axis]) != result.shape[axis]
        return not is_padded and len(x.merged([[*group, axis]]).axes[0]) <= 1

    groups: list[list[int]] = []
    for axis in result.layout.order:
        if groups and all(continues(x, groups[-1], axis) for x in operands):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def merged_type(type: TensorType, groups: Sequence[Sequence[int]]) -> TensorType:
    """With one axis for each group of axes, in plain layout."""
    return type.with_shape(tuple(math.prod(type.shape[axis] for axis in x) for x in groups))
