"""The bookkeeping of Winograd's algorithm: its tiles, and its transformed weights.

A tile of `side` by `side` inputs gives `tile` by `tile` outputs. At each of its `positions` there
is one GEMM, whose m counts the tiles, n the filters and k the channels.
"""

import math
from dataclasses import dataclass, replace

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.tir.builder import Expr, ceil_div, unflatten
from layoutc.ir import Algorithm, Layout
from layoutc.ops import Conv, WinogradWeights
from layoutc.ops.winograd import TAPS, Transforms, transforms
from layoutc.passes.selection import Candidate, Preparation


def winograd_taps(conv: ConvProblem) -> int:
    """The side of a square filter that Winograd's algorithm takes, or else 0."""
    shapes = [(x.size, x.stride, x.dilation) for x in conv.windows]
    return next((taps for taps in TAPS if shapes == [(taps, 1, 1)] * 2), 0)


@dataclass(frozen=True)
class WinogradProblem:
    """A convolution cut into tiles of `tile` by `tile` outputs, numbered in row-major order."""

    conv: ConvProblem
    tile: int

    @property
    def matrices(self) -> Transforms:
        return transforms(self.tile, self.conv.windows[0].size)

    @property
    def side(self) -> int:
        return self.tile + self.conv.windows[0].size - 1

    @property
    def positions(self) -> int:
        return self.side**2

    @property
    def grid(self) -> tuple[int, int, int]:
        """The samples, and the tiles down and across each."""
        batch, _, height, width = self.conv.result.shape
        return batch, ceil_div(height, self.tile), ceil_div(width, self.tile)

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    def output_corner(self, number: Expr) -> tuple[Expr, Expr, Expr]:
        """The sample, row and column of a tile's first output."""
        sample, down, across = unflatten(number, self.grid)
        return sample, down * self.tile, across * self.tile

    def input_corner(self, y: Expr, x: Expr) -> tuple[Expr, Expr]:
        """The first input under a tile that starts at an output. It may lie in the padding."""
        (above, _), (before, _) = self.conv.pads[2:]
        return y - above, x - before


def is_interior(top: Expr, left: Expr, side: int, height: int, width: int) -> Expr:
    """Whether a square lies wholly within an image, and so needs no bounds checks."""
    return tirx.all(top >= 0, top + side <= height, left >= 0, left + side <= width)


def with_transformed_weights(
    candidate: Candidate, op: Conv, tile: int, transform: Algorithm, layout: Layout
) -> Candidate:
    """The weights first go through the `transform` into a layout: when compiling, if constant."""
    preparation = Preparation(1, WinogradWeights(tile), transform, layout)
    return replace(candidate, op=replace(op, winograd=tile), prepare=(preparation,))
