"""The index arithmetic of sliding windows."""

from collections.abc import Sequence

from layoutc.codegen.tir.builder import Expr, Index
from layoutc.ops import Window


def tap_index(windows: Sequence[Window], position: Index, tap: Index) -> list[Expr]:
    """Where a tap of the window at `position` falls in the input."""
    return [
        at * window.stride + k * window.dilation - window.pads[0]
        for window, at, k in zip(windows, position, tap, strict=True)
    ]


def padded_axes(windows: Sequence[Window]) -> list[int]:
    """The axes along which a tap may fall outside the input."""
    return [axis for axis, window in enumerate(windows) if window.pads != (0, 0)]


def interiors(windows: Sequence[Window], shape: Sequence[int]) -> dict[int, slice]:
    """For each padded axis, the positions whose taps need no bounds check."""
    return {axis: windows[axis].interior(shape[axis]) for axis in padded_axes(windows)}
