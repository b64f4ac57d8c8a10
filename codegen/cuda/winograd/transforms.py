"""Winograd's transforms of one tile, in the registers of one thread."""

import itertools
import math
from collections.abc import Sequence

from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.common.conv.winograd_matvec import matvec
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.vectors import load, vector_along
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType
from layoutc.ops.winograd import Matrix, transforms

TileVectors = Sequence[Sequence[Expr]]  # for each position of a tile, row by row, some channels


def read_square(code: Block, images: View, corner: Index, side: int, width: int) -> TileVectors:
    """`width` channels of a square of pixels. Whatever lies outside the images is zero."""
    (sample, channel, top, left), zero = corner, constant(0, images.type.dtype)
    pixels = itertools.product(range(side), repeat=2)
    vectors = (vector_along((sample, channel, top + y, left + x), 1, width) for y, x in pixels)
    return [load(code, images, vector, zero, checked=(1, 2, 3)) for vector in vectors]


def read_tile(
    code: Block, problem: WinogradProblem, data: View, corner: Index, channel: Expr, width: int
) -> TileVectors:
    """The inputs under the tile whose first output is at `corner`."""
    sample, y, x = corner
    first = sample, channel, *problem.input_corner(y, x)
    return read_square(code, data, first, problem.side, width)


def transform_inputs(
    code: Block, problem: WinogradProblem, inputs: TileVectors, dtype: DType
) -> TileVectors:
    """Bᵀ d B, computed in float32, and divided by the `headroom` of the operands' dtype."""
    scale, channels = 1 / headroom(problem, dtype), []
    for own in zip(*inputs, strict=True):  # one by one, so that few values are wide at once
        wide = [[code.let(value)] for value in converted(own, DType.f32)]
        tile = _scaled(transform_tile(code, problem.matrices.input, wide), scale)
        channels.append(converted([value for (value,) in tile], dtype))
    return list(zip(*channels, strict=True))


def write_tile(
    code: Block,
    problem: WinogradProblem,
    epilogue: CudaEpilogue,
    corner: Index,
    channel: Expr,
    outputs: TileVectors,
    operand: DType,
) -> None:
    """Undo the `headroom` of Aᵀ M A, and store those outputs that lie within the result."""
    (sample, top, left), (height, width) = corner, problem.conv.result.shape[2:]
    for at, values in enumerate(_scaled(outputs, headroom(problem, operand))):
        y, x = code.index(top + at // problem.tile), code.index(left + at % problem.tile)
        with code.when(y < height, x < width):
            epilogue.store(code, vector_along((sample, channel, y, x), 1, len(values)), values)


def headroom(problem: WinogradProblem, operand: DType) -> int:
    """The power of two that keeps float16's transformed inputs within the range of the inputs."""
    growth = max(sum(map(abs, row)) for row in problem.matrices.input) ** 2
    return 1 << math.ceil(math.log2(growth)) if operand is DType.f16 else 1


def transform_tile(code: Block, matrix: Matrix, tile: TileVectors) -> TileVectors:
    """`matrix @ tile @ matrix.T`."""
    return transform_columns(code, matrix, transform_rows(code, matrix, tile))


def transform_rows(code: Block, matrix: Matrix, rows: TileVectors) -> TileVectors:
    """`rows @ matrix.T`, for any number of whole rows."""
    side = len(matrix[0])
    lines = (rows[first : first + side] for first in range(0, len(rows), side))
    return [vector for line in lines for vector in _transform_line(code, matrix, line)]


def transform_columns(code: Block, matrix: Matrix, tile: TileVectors) -> TileVectors:
    """`matrix @ tile`."""
    count = len(tile) // len(matrix[0])
    columns = [_transform_line(code, matrix, tile[x::count]) for x in range(count)]
    return [vector for row in zip(*columns, strict=True) for vector in row]


def _transform_line(code: Block, matrix: Matrix, line: TileVectors) -> TileVectors:
    channels = [list(map(code.let, _matvec(code, matrix, own))) for own in zip(*line, strict=True)]
    return list(zip(*channels, strict=True))


def _matvec(code: Block, matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    if matrix == transforms(4, 3).input:
        return _six_inputs(code, values)
    return matvec(code, matrix, values)


def _six_inputs(code: Block, d: Sequence[Expr]) -> list[Expr]:
    """Bᵀ d for the points 0, 1, -1, 1/2, -2 and ∞, in 14 operations where `matvec` takes 23.

    Each row is a polynomial that has the factor p = x² - 1, or q = (x - 1/2)(x + 2), or both.
    """
    p = [code.let(d[at + 2] - d[at]) for at in range(4)]
    q1, q2 = (code.let(p[at] + 1.5 * d[at + 1]) for at in (1, 2))
    first, last = (p[at + 2] - p[at] + 1.5 * p[at + 1] for at in (0, 1))
    return [first, q2 + q1, q2 - q1, p[2] + 2.0 * p[1], p[2] - 0.5 * p[1], last]


def _scaled(tile: TileVectors, factor: float) -> TileVectors:
    if factor == 1:
        return tile
    return [[value * constant(factor, DType.f32) for value in vector] for vector in tile]
