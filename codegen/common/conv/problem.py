"""The sizes of a convolution, by the names that its kernels use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.ir import TensorType
from layoutc.ops import Convolution, Pad, Window
from layoutc.ops.axes import Pads


@dataclass(frozen=True)
class ConvProblem:
    """One convolution, with its types in plain layout.

    As a GEMM for each group, m is the `pixels`, n the `group_outputs`, and k its channels and taps.
    """

    data: TensorType
    weights: TensorType
    result: TensorType
    windows: tuple[Window, ...]
    groups: int

    @classmethod
    def of(cls, op: Convolution, data: TensorType, weights: TensorType) -> ConvProblem:
        shapes = data.shape, weights.shape, op.product_shape(data.shape, weights.shape)
        data, weights, result = map(data.with_shape, shapes)
        return cls(data, weights, result, op.windows(weights.shape), op.groups)

    @property
    def group_inputs(self) -> int:
        return self.weights.shape[1]

    @property
    def group_outputs(self) -> int:
        return self.weights.shape[0] // self.groups

    @property
    def pixels(self) -> int:
        """The output positions of the whole batch."""
        return self.result.size // self.result.shape[1]

    @property
    def k(self) -> int:
        """The products in one sum."""
        return self.group_inputs * math.prod(window.size for window in self.windows)

    @property
    def is_pointwise(self) -> bool:
        return all(window == Window() for window in self.windows)

    @property
    def is_depthwise(self) -> bool:
        return self.group_inputs == self.group_outputs == 1

    @property
    def pads(self) -> Pads:
        return ((0, 0), (0, 0), *(window.pads for window in self.windows))

    @property
    def padded_axes(self) -> list[int]:
        """The axes along which a tap may fall outside the data."""
        return [axis for axis, pads in enumerate(self.pads) if pads != (0, 0)]

    @cached_property
    def padded(self) -> TensorType:
        return Pad(self.pads).infer([self.data])[0]

    @cached_property
    def patches(self) -> TensorType:
        """What each tap sees at each position: batch, channels, positions, then taps."""
        taps = (window.size for window in self.windows)
        return self.data.with_shape((*self.data.shape[:2], *self.result.shape[2:], *taps))

    def data_index(self, output: Index, channel_and_tap: Index) -> list[Expr]:
        """Where the data lies that one weight of an output's filter multiplies."""
        sample, filter, *position = output
        channel, *tap = channel_and_tap
        if self.groups > 1:
            channel += filter // self.group_outputs * self.group_inputs
        return [sample, channel, *tap_index(self.windows, position, tap)]
