"""Winograd's transforms of one tile, in the registers of one thread."""

from collections.abc import Sequence

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.common.winograd import product
from layoutc.codegen.cuda.gemm.epilogue import Epilogue
from layoutc.codegen.cuda.loops.block import Block
from layoutc.codegen.cuda.loops.vectors import load, pack_along
from layoutc.codegen.tir.builder import Expr, unflatten
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType
from layoutc.ops.winograd import Matrix, transforms

TAPS = 3
Packs = Sequence[Sequence[Expr]]  # for each position of a tile, row by row, a pack of channels


def read_tile(
    code: Block, geometry: Geometry, data: View, size: int, tile: Expr, channel: Expr, width: int
) -> Packs:
    """The inputs under a tile of `size` by `size` outputs. Channels past the last are zeros."""
    sample, down, across = unflatten(tile, geometry.tile_grid(size))
    top, left = down * size - geometry.pads[2][0], across * size - geometry.pads[3][0]
    side, zero = len(transforms(size, TAPS).input), constant(0, data.type.dtype)
    corners = [(sample, channel, top + y, left + x) for y in range(side) for x in range(side)]
    return [load(code, data, pack_along(x, 1, width), zero, (1, 2, 3)) for x in corners]


def transformed_inputs(code: Block, size: int, inputs: Packs, dtype: DType) -> Packs:
    results = _transformed(
        code, transforms(size, TAPS).input, [converted(x, DType.f32) for x in inputs]
    )
    return [converted(pack, dtype) for pack in results]


def write_tile(
    code: Block,
    geometry: Geometry,
    epilogue: Epilogue,
    size: int,
    tile: Expr,
    channel: Expr,
    sums: Packs,
) -> None:
    sample, down, across = unflatten(tile, geometry.tile_grid(size))
    height, width = geometry.result.shape[2:]
    for at, values in enumerate(_transformed(code, transforms(size, TAPS).output, sums)):
        y, x = code.index(down * size + at // size), code.index(across * size + at % size)
        with code.when(y < height, x < width):
            epilogue.store(code, pack_along((sample, channel, y, x), 1, len(values)), values)


def _transformed(code: Block, matrix: Matrix, packs: Packs) -> Packs:
    """`matrix @ tile @ matrix.T`, for each channel."""
    side, channels = len(matrix[0]), []
    for tile in zip(*packs, strict=True):
        columns = [list(map(code.let, product(code, matrix, tile[x::side]))) for x in range(side)]
        rows = zip(*columns, strict=True)
        channels.append([value for row in rows for value in product(code, matrix, row)])
    return list(zip(*channels, strict=True))
