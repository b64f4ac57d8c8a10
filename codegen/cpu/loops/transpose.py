"""Computing a tensor in one layout and storing it in another, in square tiles of whole vectors."""

from collections.abc import Callable
from dataclasses import replace

from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.tir.builder import Code, Expr, Index
from layoutc.codegen.tir.strides import minor_axis
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, TensorType


def write_transposed(
    code: Code,
    machine: Machine,
    source: Layout,
    result: View,
    element: Callable[[Index], Expr],
) -> None:
    """`element` gives the value at an index, and is quickest along the source's innermost axis."""
    tiling = _tiling(machine, source, result.type)
    for tile in tiling.tiles(code):
        if tiling.rows == 1:
            for row, column in tile.elements(code):
                result.store(code, tile.index(row, column), element(tile.index(row, column)))
            continue
        rows, columns = tile.shape
        staged = View.local(code, result.type.with_shape((columns, rows)))
        for column, row in code.tile(columns, rows, machine.lanes):
            staged.store(code, (column, row), element(tile.index(row, column)))
        for row, column in tile.elements(code):
            result.store(code, tile.index(row, column), staged[column, row])


def transpose_cost(
    machine: Machine, source: Layout, result: TensorType, per_vector: float, nbytes: int
) -> float:
    tiling = _tiling(machine, source, result)
    reading = Tiling.over(machine, result.with_layout(source))
    storing = machine.lanes * 0.6 if tiling.rows > 1 else 0.5
    return tiling.cost(storing + per_vector * reading.vectors / tiling.vectors, nbytes)


def _tiling(machine: Machine, source: Layout, result: TensorType) -> Tiling:
    """Rows lie along the axis that the source has innermost."""
    tiling = Tiling.over(machine, result)
    innermost = minor_axis(result.with_layout(source))
    if innermost == tiling.vector_axis:
        return tiling
    return replace(tiling, row_axis=innermost, rows=machine.lanes)
