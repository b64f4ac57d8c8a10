"""The geometry of a sliding window along one axis."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Shape, require
from layoutc.ir.guards import expect
from layoutc.ir.sizes import is_fixed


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
        padded = extent + sum(self.pads)
        if not self._is_valid_for(padded):  # the cost model asks often, and messages take time
            problem = (
                f"sizes, strides and dilations must be positive, and pads not negative: {self}"
            )
            require(min(self.size, self.stride, self.dilation) >= 1, problem)
            for amount in self.pads:
                expect(0, "<=", amount, problem)
            problem = f"a window of {self.reach} does not fit in {padded} elements"
            expect(0 if self == Window() else self.reach, "<=", padded, problem)
        return (padded - self.reach) // self.stride + 1

    def interior(self, extent: int) -> slice:
        """The positions at which no tap falls on padding."""
        before, _ = self.pads
        return slice(-(-before // self.stride), (extent + before - self.reach) // self.stride + 1)

    def _is_valid_for(self, padded: int) -> bool:
        if not is_fixed(padded, *self.pads):
            return False
        is_positive = min(self.size, self.stride, self.dilation) >= 1
        return is_positive and min(self.pads) >= 0 and padded >= self.reach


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
