"""Reductions over sliding windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from layoutc.ir import Array, Axes, Carried, DType, Op, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ops.axes import Pads, permute
from layoutc.ops.window import Window, taps


@dataclass(frozen=True)
class Pool(Op):
    """The maximum or mean of each window. Every axis has a window, most often of size 1.

    A maximum ignores padding. A mean takes it as zeros, and its divisor counts the taps that
    fall on the tensor or on the `counted` part of the padding.
    """

    kind: Literal["max", "mean"]
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    counted: Pads

    @classmethod
    def spatial(
        cls, kind: Literal["max", "mean"], windows: Sequence[Window], counted: Pads | None = None
    ) -> "Pool":
        """Pooling over the axes after batch and channels."""
        every = (Window(), Window(), *windows)
        return cls(
            kind,
            sizes=tuple(window.size for window in every),
            strides=tuple(window.stride for window in every),
            dilations=tuple(window.dilation for window in every),
            pads=tuple(window.pads for window in every),
            counted=((0, 0), (0, 0), *(counted or [(0, 0)] * len(windows))),
        )

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(map(Window, self.sizes, self.strides, self.dilations, self.pads))

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        per_axis = (self.sizes, self.strides, self.dilations, self.pads, self.counted)
        require(all(len(x) == data.rank for x in per_axis), f"each axis of {data} needs a window")
        require(self.kind in ("max", "mean"), f"there is no pooling of kind {self.kind!r}")
        kinds = "fiu" if self.kind == "max" else "f"
        require(data.dtype.kind in kinds, f"{data} is not a float tensor")
        return (data.with_shape(tuple(map(Window.positions, self.windows, data.shape))),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data = widened(inputs[0])
        if self.kind == "max":
            lowest, _ = DType.of(data.dtype).limits
            return (reduce(np.maximum, (seen for _, seen in taps(data, self.windows, lowest))),)
        uncounted = [
            replace(window, pads=(window.pads[0] - before, window.pads[1] - after))
            for window, (before, after) in zip(self.windows, self.counted, strict=True)
        ]
        counted = np.pad(np.ones_like(data), self.counted, constant_values=1)
        return (_window_sum(data, self.windows) / _window_sum(counted, uncounted),)

    def transposed(self, perm: Axes) -> Op | None:
        return Pool(
            self.kind,
            permute(self.sizes, perm),
            permute(self.strides, perm),
            permute(self.dilations, perm),
            permute(self.pads, perm),
            permute(self.counted, perm),
        )

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [{axis: axis for axis, window in enumerate(self.windows) if window == Window()}]


@dataclass(frozen=True)
class LRN(Op):
    """Local response normalisation: x / (bias + scale * the window's sum of squares) ** power."""

    sizes: tuple[int, ...]
    scale: float
    bias: float
    power: float

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(Window(size, pads=((size - 1) // 2, size // 2)) for size in self.sizes)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        require(len(self.sizes) == data.rank, f"each axis of {data} needs a window")
        require(data.dtype.is_float, f"{data} is not a float tensor")
        return (data.with_shape(tuple(map(Window.positions, self.windows, data.shape))),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data = widened(inputs[0])
        return (data / (self.bias + self.scale * _window_sum(data**2, self.windows)) ** self.power,)

    def transposed(self, perm: Axes) -> Op:
        return replace(self, sizes=permute(self.sizes, perm))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [{axis: axis for axis, window in enumerate(self.windows) if window == Window()}]


def _window_sum(array: Array, windows: Sequence[Window]) -> Array:
    return reduce(np.add, (seen for _, seen in taps(array, windows, fill=0)))
