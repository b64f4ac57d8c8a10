"""The sizes of a convolution, by the names that its kernels use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import TensorType
from layoutc.ops import Conv, Pad, Window
from layoutc.ops.axes import Pads
from layoutc.ops.winograd import TAPS


@dataclass(frozen=True)
class Geometry:
    """Its types are in plain layout."""

    data: TensorType
    weights: TensorType
    result: TensorType
    windows: tuple[Window, ...]
    groups: int

    @classmethod
    def of(cls, op: Conv, data: TensorType, weights: TensorType) -> Geometry:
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
    def depth(self) -> int:
        """The products in one sum."""
        return self.group_inputs * math.prod(window.size for window in self.windows)

    @property
    def pads(self) -> Pads:
        return ((0, 0), (0, 0), *(window.pads for window in self.windows))

    @property
    def is_padded(self) -> bool:
        return self.padded != self.data

    @cached_property
    def padded(self) -> TensorType:
        return Pad(self.pads).infer([self.data])[0]

    @cached_property
    def patches(self) -> TensorType:
        """What each tap sees at each position: batch, channels, positions, then taps."""
        taps = (window.size for window in self.windows)
        return self.data.with_shape((*self.data.shape[:2], *self.result.shape[2:], *taps))

    @property
    def is_pointwise(self) -> bool:
        return all(window == Window() for window in self.windows)

    @property
    def winograd_taps(self) -> int:
        """The side of a square filter that Winograd's algorithm takes, or else 0."""
        shapes = [(x.size, x.stride, x.dilation) for x in self.windows]
        return next((taps for taps in TAPS if shapes == [(taps, 1, 1)] * 2), 0)

    def tile_grid(self, tile: int) -> tuple[int, int, int]:
        """The samples, and the square tiles down and across each."""
        batch, _, height, width = self.result.shape
        return batch, ceil_div(height, tile), ceil_div(width, tile)

    def tile_count(self, tile: int) -> int:
        return math.prod(self.tile_grid(tile))

    def panel_block(self, columns: int) -> int:
        """The filters that are packed side by side. A panel never spans two groups."""
        return (
            columns if self.groups == 1 or self.group_outputs % columns == 0 else self.group_outputs
        )

    def stores_vectors(self, result: TensorType) -> bool:
        """Whether a group's output channels fill whole vectors of the result."""
        is_aligned = self.groups == 1 or self.group_outputs % result.layout.block(1) == 0
        return is_aligned and Strides.of(result).is_contiguous(1)
