"""What a chain of slices, reshapes and dimshuffles reads of a tensor, whatever its layout."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from layoutc.ir import Array, Op, Shape, TensorType, require
from layoutc.ir.sizes import is_at_most, lowest
from layoutc.ops.axes import permute
from layoutc.ops.movement import Dimshuffle, Reshape, Slice

Digit = tuple[int, int, int]  # an extent, the source's axis that it runs along, and its step there
Digits = tuple[tuple[Digit, ...], ...]
ViewFields = tuple[tuple[int, ...], Digits]  # a view as an op's attribute, which text can spell


@dataclass(frozen=True)
class StridedView:
    """Each axis counts in digits, outermost first, each of which steps along an axis of the source.

    `starts` is where in the source the first element lies. A step of 0 broadcasts.
    """

    starts: tuple[int, ...]
    axes: Digits

    @classmethod
    def whole(cls, shape: Shape) -> StridedView:
        axes = (((size, axis, 1),) if size != 1 else () for axis, size in enumerate(shape))
        return cls((0,) * len(shape), tuple(axes))

    @property
    def fields(self) -> ViewFields:
        return self.starts, self.axes

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(extent for extent, _, _ in digits) for digits in self.axes)

    def type_of(self, source: TensorType) -> TensorType:
        problem = f"the view {self.fields} does not fit {source}"
        digits = [digit for axis in self.axes for digit in axis]
        require(len(self.starts) == source.rank, problem)
        require(all(0 <= axis < source.rank and step >= 0 for _, axis, step in digits), problem)
        if all(lowest(extent) > 0 for extent, _, _ in digits):
            for axis, (first, size) in enumerate(zip(self.starts, source.shape, strict=True)):
                last = first + sum(step * (n - 1) for n, along, step in digits if along == axis)
                require(not is_at_most(first, -1) and not is_at_most(size, last), problem)
        return source.with_shape(self.shape)

    def read(self, source: Array) -> Array:
        digits = [digit for axis in self.axes for digit in axis]
        extents = [extent for extent, _, _ in digits]
        index = [np.full(extents, start) for start in self.starts]
        for (_, axis, step), counts in zip(digits, np.indices(extents, sparse=True), strict=True):
            index[axis] += step * counts
        return np.reshape(source[tuple(index)], self.shape)

    def then(self, op: Op) -> StridedView | None:
        """The view of an op's result, if it is one."""
        match op:
            case Dimshuffle(perm):
                return replace(self, axes=permute(self.axes, perm))
            case Reshape(shape):
                return self._reshaped(shape)
            case Slice():
                return self._sliced(op)
        return None

    def _reshaped(self, shape: Shape) -> StridedView | None:
        left, axes = [digit for axis in self.axes for digit in axis], []
        for size in shape:
            own = []
            while size != 1 and left:
                extent, axis, step = left.pop(0)
                if 0 in (extent, size):
                    return None
                if extent != size and extent % size == 0:
                    left.insert(0, (extent // size, axis, step))
                    extent, step = size, step * (extent // size)
                if size % extent != 0 or not isinstance(step, int):
                    return None
                own.append((extent, axis, step))
                size //= extent
            axes.append(tuple(own))
        view = replace(self, axes=tuple(axes))
        return view if view.shape == shape and not left else None

    def _sliced(self, op: Slice) -> StridedView | None:
        starts, axes = list(self.starts), list(self.axes)
        cuts = zip(op.starts, op.steps, op.shape, strict=True)
        for at, (start, stride, count) in enumerate(cuts):
            if (start, stride, count) == (0, 1, self.shape[at]):
                continue
            if len(axes[at]) > 1 or stride < 0:
                return None
            _, axis, step = axes[at][0] if axes[at] else (1, 0, 0)
            starts[axis] += start * step
            axes[at] = ((count, axis, stride * step),) if count != 1 else ()
        return StridedView(tuple(starts), tuple(axes))
