"""What a GEMM's sums go through on their way to memory, whatever the target."""

from collections.abc import Sequence

from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import lower_formula
from layoutc.ir import Layout, Node
from layoutc.ops import Contraction

AxisGroups = Sequence[Sequence[int]]


class Epilogue:
    """An op's epilogue formula, the `extras` that it reads, and the `result` that it writes.

    `groups` merges the result's axes into those that the kernel counts in; channels stay axis 1.
    """

    def __init__(self, op: Contraction, routine: Routine, groups: AxisGroups | None) -> None:
        result, extras = routine.outputs[0], op.extras(routine.inputs)
        groups = groups or [[axis] for axis in range(result.type.rank)]
        self._formula = op.epilogue
        self.result = result.stretched(result.type.shape).merged(groups)
        self.extras = [view.stretched(result.type.shape).merged(groups) for view in extras]

    def apply(self, code: Code, total: Expr, extras: Sequence[Expr]) -> Expr:
        return lower_formula(code, self._formula, [total, *extras])


def epilogue_layouts(node: Node, result: Layout) -> tuple[list[Layout], list[Layout]]:
    """The layouts of the epilogue's extras, and of all the results."""
    extras = [broadcast_layout(result, type) for type in node.input_types[2:]]
    return extras, [result, *(moment.layout for moment in node.types[1:])]
