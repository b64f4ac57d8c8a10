"""Launches that transform images into planes in global memory: one for each position of a tile."""

import math
from collections.abc import Callable

from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.loops.vectors import store, vector_along
from layoutc.codegen.cuda.winograd.transforms import TileVectors, read_tile, transform_inputs
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.view import View

TRANSFORM_THREADS = 4 * WARP

# From a tile's first output, a first channel and a count of channels.
TileTransform = Callable[[Block, Index, Expr, int], TileVectors]


def thread_channels(problem: WinogradProblem, channels: int) -> int:
    """Those that one thread transforms: fewer for the tile that takes more registers."""
    return math.gcd(2 if problem.tile == 2 else 1, channels)


def fill_planes(
    routine: Routine, problem: WinogradProblem, planes: View, transformed: TileTransform
) -> None:
    """`planes` is by position, tile and channel."""
    _, tiles, channels = planes.type.shape
    width = thread_channels(problem, channels)
    with (
        launch(routine, TRANSFORM_THREADS) as code,
        code.items([tiles, channels // width]) as (tile, number),
    ):
        corner, channel = code.held(problem.output_corner(tile), tiles), number * width
        for position, values in enumerate(transformed(code, corner, channel, width)):
            store(code, planes, vector_along((position, tile, channel), 2, width), values)


def transform_data(routine: Routine, problem: WinogradProblem, data: View, planes: View) -> None:
    """V = Bᵀ d B. The planes' channels past the data's last are zeros."""

    def transformed(code: Block, corner: Index, channel: Expr, width: int) -> TileVectors:
        seen = read_tile(code, problem, data, corner, channel, width)
        return transform_inputs(code, problem, seen, planes.type.dtype)

    fill_planes(routine, problem, planes, transformed)
