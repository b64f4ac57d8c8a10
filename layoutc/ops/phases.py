"""Space to depth, by which a strided convolution becomes one without a stride."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Op, TensorType, require
from layoutc.ops.axes import Pads


@dataclass(frozen=True)
class Phases(Op):
    """[N, C, ...], padded with zeros, gives [N, phases × C, ...].

    A phase is every `strides`-th element from some offset on. Offsets are in row-major order, and
    elements past the last whole stride are dropped.
    """

    strides: tuple[int, ...]
    pads: Pads

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (data,) = inputs
        require(
            len(self.strides) == len(self.pads) == data.rank - 2 > 0 and min(self.strides) >= 1,
            f"{data} has no phases of strides {self.strides} and pads {self.pads}",
        )
        batch, channels, *image = data.shape
        axes = zip(image, self.pads, self.strides, strict=True)
        sizes = ((size + sum(pads)) // stride for size, pads, stride in axes)
        return (data.with_shape((batch, math.prod(self.strides) * channels, *sizes)),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        padded = np.pad(inputs[0], [(0, 0), (0, 0), *self.pads])
        stops = [size - size % x for size, x in zip(padded.shape[2:], self.strides, strict=True)]
        offsets = np.ndindex(self.strides)
        phases = [padded[:, :, *map(slice, offset, stops, self.strides)] for offset in offsets]
        return (np.concatenate(phases, axis=1),)
