"""Convolution over any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Carried, Shape, TensorType, require
from layoutc.ir.sizes import is_fixed
from layoutc.ops.axes import Pads, all_but
from layoutc.ops.contraction import Contraction
from layoutc.ops.reduce import Moments
from layoutc.ops.window import Window, taps
from layoutc.ops.winograd import common_tiles, filter_sizes, spatial_weights


@dataclass(frozen=True)
class Convolution(Contraction):
    """Data [N, C, ...] and weights [O, C / groups, ...] give [N, O, ...].

    With `winograd=m`, the weights are those of a filter after its transform for tiles of m.
    """

    strides: tuple[int, ...]
    pads: Pads
    dilations: tuple[int, ...]
    groups: int = 1
    statistics: bool = False
    winograd: int = 0

    @property
    def padding(self) -> int:
        """What the data is padded with."""
        return 0

    def windows(self, weights: Shape) -> tuple[Window, ...]:
        """One window for each spatial axis."""
        sizes = filter_sizes(weights[2:], self.winograd) if self.winograd else weights[2:]
        return tuple(map(Window, sizes, self.strides, self.dilations, self.pads))

    def product_shape(self, data: Shape, weights: Shape) -> Shape:
        ranks = {len(data) - 2, len(weights) - 2}
        ranks |= {len(self.strides), len(self.pads), len(self.dilations)}
        require(
            len(ranks) == 1 and len(data) > 2,
            f"data {data}, weights {weights}, strides, pads and dilations differ in rank",
        )
        require(
            is_fixed(data[1], *weights),
            f"channels and filters must have fixed sizes, and the shapes are {data} and {weights}",
        )
        require(
            self.groups >= 1
            and data[1] == weights[1] * self.groups
            and weights[0] % self.groups == 0,
            f"weights of shape {weights} do not fit {data[1]} channels in {self.groups} group(s)",
        )
        if self.winograd:
            sizes = filter_sizes(weights[2:], self.winograd)
            require(
                self.winograd in common_tiles(sizes) and sizes.count(1) == weights[2:].count(1),
                f"weights of shape {weights} are not those of a Winograd tile of {self.winograd}",
            )
        return (data[0], weights[0], *map(Window.positions, self.windows(weights), data[2:]))

    def product(self, data: Array, weights: Array) -> Array:
        shape = self.product_shape(data.shape, weights.shape)
        windows = (Window(), Window(), *self.windows(weights.shape))
        if self.winograd:
            weights = self._spatial(weights)
        grouped = weights.reshape(self.groups, -1, *weights.shape[1:])
        by_tap = grouped.transpose(*range(3, grouped.ndim), 0, 1, 2)
        total = sum(
            np.ascontiguousarray(by_tap[tap[2:]])
            @ seen.reshape(len(data), self.groups, weights.shape[1], -1)
            for tap, seen in taps(data, windows, self.padding)
        )
        return np.reshape(total, shape)

    def channel_axes(self, rank: int) -> tuple[int, int]:
        return 0, 1

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        extras = [all_but((), extra.rank) for extra in inputs[2:]]
        return [{} if self.statistics else {0: 0}, {}, *extras]

    def _spatial(self, transformed: Array) -> Array:
        return spatial_weights(transformed, self.winograd)


@dataclass(frozen=True)
class Conv(Convolution):
    """A convolution whose sums have the dtype of its operands, unless it is `mixed`.

    With `statistics`, the mean and variance of each channel of the result follow it. With
    `winograd=m`, the weights are those of a filter after `WinogradWeights(m)`.
    """

    @property
    def moments(self) -> Moments:
        """The op that `statistics` stands for."""
        return Moments((0, *range(2, 2 + len(self.strides))))

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        result = super().infer(inputs)
        return result + self.moments.infer(result) if self.statistics else result

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        result = super().evaluate(inputs, types)
        return result + self.moments.evaluate(result, ()) if self.statistics else result
