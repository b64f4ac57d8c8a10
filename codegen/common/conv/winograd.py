"""The bookkeeping of Winograd's algorithm: its tiles, and its transformed weights.

A tile of `side` by `side` inputs gives `tile` by `tile` outputs. At each of its `positions` there
is one GEMM, whose m counts the tiles, n the filters and k the channels.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.ir import Algorithm, Layout
from layoutc.ops import Convolution, Window, WinogradWeights
from layoutc.ops.winograd import Transforms, transforms
from layoutc.passes.selection import Candidate, Preparation


def winograd_taps(conv: ConvProblem) -> int:
    """The side of a filter if it is a plain 3×3 or 5×5 one, or else 0."""
    shapes = [(x.size, x.stride, x.dilation) for x in conv.windows]
    return next((taps for taps in (3, 5) if shapes == [(taps, 1, 1)] * 2), 0)


@dataclass(frozen=True)
class WinogradAxis:
    """So many `outputs` in tiles. Under a dilation tiles interleave, with elements so far apart."""

    window: Window
    outputs: int
    tile: int

    @property
    def matrices(self) -> Transforms:
        return transforms(self.tile, self.window.size)

    @property
    def side(self) -> int:
        return self.tile + self.window.size - 1

    @property
    def reach(self) -> int:
        """The inputs from a tile's first to its last."""
        return (self.side - 1) * self.window.dilation + 1

    @property
    def tiles(self) -> int:
        dilation = self.window.dilation
        return ceil_div(self.outputs, self.tile * dilation) * dilation

    def first_output(self, number: Expr) -> Expr:
        dilation = self.window.dilation
        if dilation == 1:
            return number * self.tile
        return number // dilation * (self.tile * dilation) + number % dilation


@dataclass(frozen=True)
class WinogradProblem:
    """A convolution cut into tiles, numbered in row-major order. One in 1-D has a single row."""

    conv: ConvProblem
    tile: int

    @cached_property
    def axes(self) -> tuple[WinogradAxis, WinogradAxis]:
        """Down and across. Along a filter's single tap, a tile is one output."""
        windows, outputs = (Window(), *self.conv.windows), (1, *self.conv.result.shape[2:])
        down, across = (
            WinogradAxis(window, extent, self.tile)
            if window.size > 1
            else WinogradAxis(replace(window, dilation=1), extent, 1)
            for window, extent in zip(windows[-2:], outputs[-2:], strict=True)
        )
        return down, across

    @property
    def matrices(self) -> Transforms:
        """Of a square filter."""
        return self.axes[0].matrices

    @property
    def side(self) -> int:
        """Of a square filter's tiles."""
        return self.axes[0].side

    @property
    def positions(self) -> int:
        return math.prod(axis.side for axis in self.axes)

    @property
    def grid(self) -> tuple[int, int, int]:
        """The samples, and the tiles down and across each."""
        return self.conv.result.shape[0], self.axes[0].tiles, self.axes[1].tiles

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    def output_corner(self, number: Expr) -> tuple[Expr, Expr, Expr]:
        """The sample, row and column of a tile's first output."""
        sample, down, across = unflatten(number, self.grid)
        return sample, self.axes[0].first_output(down), self.axes[1].first_output(across)

    def input_corner(self, y: Expr, x: Expr) -> tuple[Expr, Expr]:
        """The first input under a tile that starts at an output. It may lie in the padding."""
        (above, _), (before, _) = (axis.window.pads for axis in self.axes)
        return y - above, x - before


def is_interior(top: Expr, left: Expr, side: int, height: int, width: int) -> Expr:
    """Whether a square lies wholly within an image, and so needs no bounds checks."""
    return tirx.all(top >= 0, top + side <= height, left >= 0, left + side <= width)


def with_transformed_weights(
    candidate: Candidate, op: Convolution, tile: int, transform: Algorithm, layout: Layout
) -> Candidate:
    """The weights first go through the `transform` into a layout: when compiling, if constant."""
    preparation = Preparation(1, WinogradWeights(tile), transform, layout)
    return replace(
        candidate, op=replace(op, winograd=tile), prepare=(*candidate.prepare, preparation)
    )
