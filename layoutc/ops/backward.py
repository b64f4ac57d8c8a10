"""The ops that only gradients need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Axes, Carried, DType, Formula, Op, Shape, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ops.axes import Pads, all_but
from layoutc.ops.contraction import Contraction
from layoutc.ops.conv import Conv
from layoutc.ops.elementwise import Elementwise
from layoutc.ops.pool import Pool
from layoutc.ops.reduce import AlongAxes
from layoutc.ops.window import Window, tap_slices, taps


@dataclass(frozen=True)
class Detach(Op):
    """Its input, through which no gradient flows."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        return (data.with_shape(data.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return (inputs[0],)

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [all_but((), inputs[0].rank)]


@dataclass(frozen=True)
class FilterGradient(Contraction):
    """Of a convolution's filters, from its data and the gradient of its result.

    It is itself a convolution, with the batch for channels and that gradient for filters.
    """

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    pads: Pads
    dilations: tuple[int, ...]
    groups: int = 1

    @property
    def forward(self) -> Conv:
        return Conv(self.strides, self.pads, self.dilations, self.groups)

    def product_shape(self, data: Shape, weights: Shape) -> Shape:
        filters = (weights[1], data[1] // self.groups, *self.sizes)
        result = self.forward.product_shape(data, filters)
        require(result == weights, f"the convolution gives {result}, not {weights}")
        return filters

    def product(self, data: Array, weights: Array) -> Array:
        shape = self.product_shape(data.shape, weights.shape)

        def by_group(images: Array) -> Array:
            return images.swapaxes(0, 1).reshape(self.groups, images.shape[1] // self.groups, -1)

        windows, gradient = (Window(), Window(), *self.forward.windows(shape)), by_group(weights)
        sums = [gradient @ by_group(seen).swapaxes(1, 2) for _, seen in taps(data, windows, fill=0)]
        return np.stack(sums, -1).reshape(shape)

    def channel_axes(self, rank: int) -> tuple[int, int]:
        return 1, 0


@dataclass(frozen=True)
class PoolWithPlaces(Pool):
    """Maximum pooling, and then the number of the first tap that holds each maximum."""

    @property
    def place_dtype(self) -> DType:
        return DType.u8 if math.prod(self.sizes) < 256 else DType.i32

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(self.kind == "max", "only a maximum has a place")
        (result,) = super().infer(inputs)
        return result, TensorType.plain(self.place_dtype, result.shape)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        seen = np.stack([seen for _, seen in taps(widened(inputs[0]), self.windows, -np.inf)])
        return seen.max(0), seen.argmax(0).astype(self.place_dtype.numpy)

    def transposed(self, perm: Axes) -> None:
        """None: taps would be counted in another order."""


@dataclass(frozen=True)
class Unpool(Op):
    """Adds each element to every tap of its window, or with places to the one that they name."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    shape: Shape

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(map(Window, self.sizes, self.strides, self.dilations, self.pads))

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        pooled = tuple(map(Window.positions, self.windows, self.shape))
        require({x.shape for x in inputs} == {pooled}, f"its inputs must have shape {pooled}")
        return (inputs[0].with_shape(self.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        pooled, *places = inputs
        padded = np.pad(np.zeros(self.shape), self.pads)
        for number, (_, where) in enumerate(tap_slices(self.shape, self.windows)):
            padded[where] += np.where(places[0] == number, pooled, 0) if places else pooled
        kept = (slice(a, a + n) for (a, _), n in zip(self.pads, self.shape, strict=True))
        return (padded[tuple(kept)],)


@dataclass(frozen=True)
class Sums(AlongAxes):
    """The sum of each of some cheap formulas over the inputs, in one pass through memory."""

    formulas: tuple[Formula, ...]

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        terms = [Elementwise(formula).infer(inputs)[0] for formula in self.formulas]
        require(terms[0].shape in [x.shape for x in inputs], "every input is broadcast")
        return tuple(map(self.reduced, terms))

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        terms = (Elementwise(formula).evaluate(inputs, types)[0] for formula in self.formulas)
        return tuple(term.sum(self.axes, keepdims=True) for term in terms)
