"""Computing a tensor in one layout and storing it in another, in square tiles of whole vectors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from layoutc.codegen.cpu.loops.tiling import Sweep
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.layout_options import axes_inward
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, TensorType


def write_transposed(
    code: Code,
    machine: Machine,
    source: Layout,
    result: View,
    element: Callable[[Sequence[Expr]], Expr],
) -> None:
    """`element` gives the value at an index, and is quickest along the source's innermost axis."""
    sweep = _sweep(machine, source, result.type)
    for patch in sweep.patches(code):
        if sweep.rows == 1:
            for row, column in patch.elements(code):
                result.store(code, patch.index(row, column), element(patch.index(row, column)))
            continue
        rows, columns = patch.shape
        staged = View.local(code, result.type.with_shape((columns, rows)))
        for column, row in code.tile(columns, rows, machine.lanes):
            staged.store(code, (column, row), element(patch.index(row, column)))
        for row, column in patch.elements(code):
            result.store(code, patch.index(row, column), staged[column, row])


def transposing_cost(
    machine: Machine, source: Layout, result: TensorType, per_vector: float, nbytes: int
) -> float:
    sweep, reading = (
        _sweep(machine, source, result),
        Sweep.over(machine, result.with_layout(source)),
    )
    storing = machine.lanes * 0.6 if sweep.rows > 1 else 0.5
    return sweep.cost(storing + per_vector * reading.vectors / sweep.vectors, nbytes)


def _sweep(machine: Machine, source: Layout, result: TensorType) -> Sweep:
    """Rows lie along the axis that the source has innermost."""
    sweep = Sweep.over(machine, result)
    *_, innermost = None, *axes_inward(result.with_layout(source))
    if innermost == sweep.vector_axis:
        return sweep
    return replace(sweep, row_axis=innermost, rows=machine.lanes)
