"""Winograd's input and output transforms, as vector arithmetic across channels."""

from collections.abc import Callable, Sequence

from layoutc.codegen.common.conv.winograd_matvec import matvec
from layoutc.codegen.tir.builder import VECTORIZED, Code, Expr, Index
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import DType
from layoutc.ops.winograd import Matrix

Load = Callable[[Expr, Expr, Expr], Expr]  # of row, column and lane
Store = Callable[[Expr, int, Expr, Expr], None]  # of row, column, lane and value


def transform(
    code: Code,
    matrix: Matrix,
    lanes: int,
    load: Load,
    store: Store,
    rows: Expr | None = None,
    across: Matrix | None = None,
    dtype: DType = DType.f32,
) -> None:
    """Store the first `rows` rows of `matrix @ tile @ across.T`: down columns, then along rows.

    By default both matrices are the same.
    """
    across = across or matrix
    size, side = len(matrix), len(across[0])
    half = code.local((size, side, lanes), dtype.value)
    with code.loop(side) as column, code.loop(lanes, kind=VECTORIZED) as lane:
        loaded = [load(row, column, lane) for row in range(len(matrix[0]))]
        values = [code.let(value) for value in converted(loaded, dtype)]
        for row, value in enumerate(matvec(code, matrix, values)):
            code.store(half, (row, column, lane), value)
    with (
        code.loop(size if rows is None else rows) as row,
        code.loop(lanes, kind=VECTORIZED) as lane,
    ):
        values = [code.let(half[row, column, lane]) for column in range(side)]
        for column, value in enumerate(matvec(code, across, values)):
            store(row, column, lane, value)


def tile_at(
    images: View,
    origin: Index,
    checked: Sequence[int],
    dilations: Sequence[int] = (1, 1),
    fill: int = 0,
) -> Load:
    """Lanes are channels. Outside the images along the `checked` axes there is the `fill`."""
    sample, channel, top, left = origin

    def load(row: Expr, column: Expr, lane: Expr) -> Expr:
        index = sample, channel + lane, top + row * dilations[0], left + column * dilations[1]
        return images.load_or(constant(fill, images.type.dtype), index, checked)

    return load


def tile_in(view: View) -> Load:
    """The tile lies along the last two of four axes, with the lanes side by side."""
    return lambda row, column, lane: view.shifted(lane)[0, 0, row, column]


def tile_into(code: Code, view: View) -> Store:
    return lambda row, column, lane, x: view.shifted(lane).store(code, (0, 0, row, column), x)


def transform_cycles(matrix: Matrix, across: Matrix | None = None) -> float:
    """For one vector of channels: bound by loads and stores more than by arithmetic."""
    across = across or matrix
    return len(across[0]) * _matvec_cycles(matrix) + len(matrix) * _matvec_cycles(across)


def _matvec_cycles(matrix: Matrix) -> float:
    terms = sum(coefficient != 0 for row in matrix for coefficient in row)
    return 0.3 * terms + 0.6 * (len(matrix) + len(matrix[0]))
