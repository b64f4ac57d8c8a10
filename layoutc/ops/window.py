"""The geometry of a sliding window along one axis."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Shape, require


@dataclass(frozen=True)
class Window:
    """`size` taps that lie `dilation` apart, at every `stride`-th position of a padded axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pads: tuple[int, int] = (0, 0)

    @property
    def reach(self) -> int:
        """The elements from the first tap to the last."""
        return (self.size - 1) * self.dilation + 1

    def positions(self, extent: int) -> int:
        """How many windows fit along an axis of this extent."""
        require(
            min(self.size, self.stride, self.dilation) >= 1 and min(self.pads) >= 0,
            f"sizes, strides and dilations must be positive, and pads not negative: {self}",
        )
        padded = extent + sum(self.pads)
        require(padded >= self.reach, f"a window of {self.reach} does not fit in {padded} elements")
        return (padded - self.reach) // self.stride + 1

    def interior(self, extent: int) -> range:
        """The positions at which no tap falls on padding."""
        before, _ = self.pads
        return range(-(-before // self.stride), (extent + before - self.reach) // self.stride + 1)


def taps(
    array: Array, windows: Sequence[Window], fill: float
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each tap, what it sees at all positions. There is one window for each axis."""
    padded = np.pad(array, [window.pads for window in windows], constant_values=fill)
    return ((tap, padded[where]) for tap, where in tap_slices(array.shape, windows))


def tap_slices(
    shape: Shape, windows: Sequence[Window]
) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """For each tap, where it falls in the padded tensor."""
    counts = list(map(Window.positions, windows, shape))
    for tap in itertools.product(*(range(window.size) for window in windows)):
        slices = (
            slice(k * window.dilation, k * window.dilation + count * window.stride, window.stride)
            for k, window, count in zip(tap, windows, counts, strict=True)
        )
        yield tap, tuple(slices)
