"""One update of a scatter. Updates can meet only if they differ along its axes alone."""

from collections.abc import Iterator
from typing import Any

from layoutc.codegen.kernel.layout_options import LayoutOptions, broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index
from layoutc.codegen.tir.formulas import lower_formula
from layoutc.ir import Arg, Layout, Node, TensorType, call
from layoutc.ops import Scatter, ScatterInPlace, ScatterOverFill


def result_types(node: Node, options: LayoutOptions[Any]) -> list[TensorType]:
    """State keeps its plain layout."""
    result = node.output.type
    return [result] if isinstance(node.op, ScatterInPlace) else options.types(result)


def operand_layouts(node: Node, layout: Layout) -> list[Layout]:
    """For a result in this layout."""
    data, _, *indices = node.input_types
    own = broadcast_layout(layout, data) if isinstance(node.op, ScatterOverFill) else layout
    return [own, layout, *(broadcast_layout(layout, type) for type in indices)]


def independent_updates(op: Scatter, updates: TensorType) -> TensorType:
    """One element for each sequence of updates that no other can meet."""
    shape = tuple(1 if axis in op.axes else size for axis, size in enumerate(updates.shape))
    return updates.with_shape(shape).with_layout(updates.layout)


def update_steps(code: Code, op: Scatter, updates: TensorType) -> Iterator[dict[int, Expr]]:
    """Loop along the scatter's axes, in the order in which updates apply."""
    axes = sorted(op.axes)
    with code.loops([updates.shape[axis] for axis in axes]) as step:
        yield dict(zip(axes, step, strict=True))


def update_target(code: Code, op: Scatter, routine: Routine, position: Index) -> Index:
    target = list(position)
    for axis, view in zip(op.axes, routine.inputs[2:], strict=True):
        target[axis] = view[position].astype(code.index_type)
    return target


def apply_update(code: Code, op: Scatter, routine: Routine, position: Index) -> None:
    (result,), value = routine.outputs, routine.inputs[1][position]
    target = update_target(code, op, routine, position)
    if op.reduction != "none":
        value = lower_formula(code, call(op.reduction, Arg(0), Arg(1)), [result[target], value])
    result.store(code, target, value)
