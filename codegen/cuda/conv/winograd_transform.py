"""Winograd's transforms of one tile, in the registers of one thread."""

import itertools
from collections.abc import Sequence

from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.common.conv.winograd_matvec import matvec
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.vectors import load, vector_along
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType
from layoutc.ops.winograd import Matrix

TileVectors = Sequence[Sequence[Expr]]  # for each position of a tile, row by row, some channels


def read_tile(
    code: Block, problem: WinogradProblem, data: View, number: Expr, channel: Expr, width: int
) -> TileVectors:
    """The inputs under a tile. Those in the padding, and channels past the last, are zeros."""
    sample, y, x = code.held(problem.output_corner(number), problem.tiles)
    top, left = problem.input_corner(y, x)
    zero, tile = constant(0, data.type.dtype), []
    for row, column in itertools.product(range(problem.side), repeat=2):
        vector = vector_along((sample, channel, top + row, left + column), 1, width)
        tile.append(load(code, data, vector, zero, checked=(1, 2, 3)))
    return tile


def transform_inputs(
    code: Block, problem: WinogradProblem, inputs: TileVectors, dtype: DType
) -> TileVectors:
    wide = [converted(vector, DType.f32) for vector in inputs]
    return [converted(x, dtype) for x in _transformed(code, problem.matrices.input, wide)]


def write_tile(
    code: Block,
    problem: WinogradProblem,
    epilogue: CudaEpilogue,
    number: Expr,
    channel: Expr,
    sums: TileVectors,
) -> None:
    """Transform a tile's sums, and store those outputs that lie within the result."""
    sample, top, left = code.held(problem.output_corner(number), problem.tiles)
    height, width = problem.conv.result.shape[2:]
    for at, values in enumerate(_transformed(code, problem.matrices.output, sums)):
        y, x = code.index(top + at // problem.tile), code.index(left + at % problem.tile)
        with code.when(y < height, x < width):
            epilogue.store(code, vector_along((sample, channel, y, x), 1, len(values)), values)


def _transformed(code: Block, matrix: Matrix, vectors: TileVectors) -> TileVectors:
    """`matrix @ tile @ matrix.T`, for each channel."""
    side, channels = len(matrix[0]), []
    for tile in zip(*vectors, strict=True):
        columns = [list(map(code.let, matvec(code, matrix, tile[x::side]))) for x in range(side)]
        rows = zip(*columns, strict=True)
        channels.append([value for row in rows for value in matvec(code, matrix, row)])
    return list(zip(*channels, strict=True))
