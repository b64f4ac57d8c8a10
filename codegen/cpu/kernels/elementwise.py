"""Elementwise formulas: a vector at a time, in the order of the result's memory.

Axes that all operands have side by side count as one. If the result has another axis innermost
than the operands, tiles are transposed on their way out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.cpu.loops.transpose import transpose_cost, write_transposed
from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.codegen.tir.strides import mergeable_axes, merged_type, minor_axis
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import Elementwise
from layoutc.ops.axes import is_broadcast
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CpuElementwise(CpuKernel):
    """A formula over inputs that broadcast."""

    name = "elementwise"
    ops = (Elementwise,)

    @classmethod
    def candidates(
        cls, op: Elementwise, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        kernel = cls(options.machine)
        instructions = operation_count(op.formula) + len(node.inputs) + 1
        per_vector = instructions / options.machine.vector_ports
        for result in options.arriving(node.output.type):
            inputs = [
                type.with_layout(broadcast_layout(result.layout, type)) for type in node.input_types
            ]
            tiling, _ = kernel._tiling(op, inputs, result)
            nbytes = sum(type.nbytes for type in (*inputs, result))
            cost = tiling.cost(per_vector, nbytes)
            layouts = [type.layout for type in inputs]
            yield kernel.offer(layouts, [result.layout], cost)
            # A conversion of the result costs less here than in a pass of its own.
            for other in options.types(result):
                if other != result and _full_operand(inputs, result):
                    cost = transpose_cost(options.machine, result.layout, other, per_vector, nbytes)
                    yield kernel.offer(layouts, [other.layout], cost)

    def lower(self, op: Elementwise, routine: Routine) -> None:
        (output,) = routine.outputs
        full = _full_operand([view.type for view in routine.inputs], output.type)
        if full and minor_axis(full) != minor_axis(output.type):
            self._lower_transposing(op, routine, full.layout)
            return
        tiling, groups = self._tiling(op, [view.type for view in routine.inputs], output.type)
        *inputs, output = (
            view.stretched(output.type.shape).merged(groups) for view in (*routine.inputs, output)
        )
        with routine.launch() as code:
            for index in tiling.indices(code):
                value = lower_formula(code, op.formula, [view[index] for view in inputs])
                output.store(code, index, value)

    def _lower_transposing(self, op: Elementwise, routine: Routine, source: Layout) -> None:
        with routine.launch() as code:

            def element(index: Index) -> Expr:
                return lower_formula(code, op.formula, [view[index] for view in routine.inputs])

            write_transposed(code, self.machine, source, routine.outputs[0], element)

    def _tiling(
        self, op: Elementwise, inputs: Sequence[TensorType], result: TensorType
    ) -> tuple[Tiling, list[list[int]]]:
        """A tiling over the result with neighbouring axes merged, and the groups of axes."""
        groups = [[axis] for axis in range(result.rank)]
        if not result.layout.blocks:
            groups = mergeable_axes(inputs, result)
            result = merged_type(result, groups)
        effort = 1 + operation_count(op.formula) // 8
        machine = self.machine
        if result.itemsize == 1 and result.dtype is not DType.bool_ and not result.layout.blocks:
            machine = replace(machine, lanes=4 * machine.lanes)  # a whole vector of bytes
        return Tiling.over(machine, result, effort=effort), groups


def _full_operand(inputs: Sequence[TensorType], result: TensorType) -> TensorType | None:
    """The first operand that is not broadcast."""
    return next((type for type in inputs if not is_broadcast(type.shape, result.shape)), None)
