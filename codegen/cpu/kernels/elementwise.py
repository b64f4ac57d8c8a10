"""Elementwise formulas."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.tiling import Sweep
from layoutc.codegen.cpu.loops.transpose import transposing_cost, write_transposed
from layoutc.codegen.kernel.layout_options import axes_inward, following
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.codegen.tir.strides import mergeable_axes
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Elementwise
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Map(CpuKernel):
    name = "map"
    ops = (Elementwise,)

    @classmethod
    def candidates(cls, op: Elementwise, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        kernel = cls(menu.machine)
        per_vector = (
            operation_count(op.formula) + len(node.inputs) + 1
        ) / menu.machine.vector_ports
        for result in menu.arriving(node.output.type):
            inputs = [type.with_layout(following(result.layout, type)) for type in node.input_types]
            sweep, _ = kernel._sweep(op, inputs, result)
            nbytes = sum(type.nbytes for type in (*inputs, result))
            cost = sweep.cost(per_vector, nbytes)
            layouts = [type.layout for type in inputs]
            yield kernel.offer(layouts, [result.layout], cost)
            # A conversion of the result costs less here than in a pass of its own.
            for other in menu.types(result) if _leader(inputs, result) else ():
                if other != result:
                    cost = transposing_cost(menu.machine, result.layout, other, per_vector, nbytes)
                    yield kernel.offer(layouts, [other.layout], cost)

    def lower(self, op: Elementwise, routine: Routine) -> None:
        (output,) = routine.outputs
        leader = _leader([view.type for view in routine.inputs], output.type)
        if leader and axes_inward(leader)[-1:] != axes_inward(output.type)[-1:]:
            self._lower_transposing(op, routine, leader.layout)
            return
        sweep, groups = self._sweep(op, [view.type for view in routine.inputs], output.type)
        *inputs, output = (
            view.stretched(output.type.shape).merged(groups) for view in (*routine.inputs, output)
        )
        with routine.launch() as code:
            for index in sweep.indices(code):
                output.store(
                    code, index, lower_formula(code, op.formula, [x[index] for x in inputs])
                )

    def _lower_transposing(self, op: Elementwise, routine: Routine, source: Layout) -> None:
        with routine.launch() as code:

            def element(index: Sequence[Expr]) -> Expr:
                return lower_formula(code, op.formula, [view[index] for view in routine.inputs])

            write_transposed(code, self.machine, source, routine.outputs[0], element)

    def _sweep(
        self, op: Elementwise, inputs: Sequence[TensorType], result: TensorType
    ) -> tuple[Sweep, list[list[int]]]:
        """A sweep over the result with neighbouring axes merged, and the groups of axes."""
        groups = [[axis] for axis in range(result.rank)]
        if not result.layout.blocks:
            groups = mergeable_axes(inputs, result)
            result = result.with_shape(tuple(math.prod(result.shape[a] for a in g) for g in groups))
        effort = 1 + operation_count(op.formula) // 8
        return Sweep.over(self.machine, result, effort=effort), groups


def _leader(inputs: Sequence[TensorType], result: TensorType) -> TensorType | None:
    """The first operand that is not broadcast."""
    return next((type for type in inputs if type.shape == result.shape), None)
