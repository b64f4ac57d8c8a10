"""The output transform of the fused kernels, in which all warps take part.

    for each two rows of positions:   a thread takes one tile and one or two filters
        those rows of M go through shared memory, and are multiplied by A
    y = Aᵀ (M A), into the epilogue

All of M would not fit shared memory, and each round frees more registers than it takes.
"""

import math

from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue
from layoutc.codegen.cuda.gemm.swizzle import swizzled_sums
from layoutc.codegen.cuda.gemm.warp_tile import WarpTile
from layoutc.codegen.cuda.gpu import WARP
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.vectors import load, vector_along
from layoutc.codegen.cuda.winograd.fused_shape import PRODUCERS, FusedBlockShape
from layoutc.codegen.cuda.winograd.transforms import transform_columns, transform_rows, write_tile
from layoutc.codegen.tir.builder import Expr, Index, unflatten
from layoutc.codegen.tir.view import View


def write_outputs(
    code: Block,
    shape: FusedBlockShape,
    problem: WinogradProblem,
    first: tuple[Expr, Expr],
    sums: list[WarpTile],
    epilogue: CudaEpilogue,
) -> None:
    """For the block that has this `first` tile and filter."""
    (top, left), filters, matrix = first, problem.conv.group_outputs, problem.matrices.output
    width = math.gcd(filters, 2) if shape.m * shape.n > shape.threads else 1
    count = shape.m * shape.n // width
    items = [turn + code.thread for turn in range(0, count, shape.threads)]
    places = [unflatten(item % count, [shape.m, shape.n // width]) for item in items]
    tiles: list[list[Index]] = [[] for _ in items]

    for own in sums:
        staged = _staged(code, shape, own, width)
        for tile, (row, number) in zip(tiles, places, strict=True):
            positions = range(shape.consumer_warps)
            vectors = (vector_along((at, row, number * width), 2, width) for at in positions)
            tile += transform_rows(code, matrix, [load(code, staged, x) for x in vectors])
    for item, tile, (row, number) in zip(items, tiles, places, strict=True):
        channel, operand = left + number * width, shape.instruction.dtypes.operand
        with code.when(item < count, top + row < problem.tiles, channel < filters):
            corner = code.held(problem.output_corner(top + row), problem.tiles)
            outputs = transform_columns(code, matrix, tile)
            write_tile(code, problem, epilogue, corner, channel, outputs, operand)


def _staged(code: Block, shape: FusedBlockShape, sums: WarpTile, width: int) -> View:
    """One step's sums in shared memory, by position, tile and filter."""
    code.recycle_shared()
    staged = swizzled_sums(code, (shape.consumer_warps, shape.m, shape.n), sums.runs[0], width)
    with code.when(code.thread >= PRODUCERS):
        sums.store_sums(staged.within((code.thread - PRODUCERS) // WARP))
    code.barrier()
    return staged
