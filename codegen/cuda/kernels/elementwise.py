"""Elementwise formulas: a thread for each vector of the result, in the order of its memory.

Axes that all operands have side by side count as one, so that vectors can be 128 bits wide.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, store, vectors
from layoutc.codegen.kernel.layout_options import broadcast_layout
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.codegen.tir.strides import mergeable_axes, merged_type
from layoutc.ir import Node
from layoutc.ops import Elementwise
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaElementwise(CudaKernel):
    """A formula over inputs that broadcast."""

    name = "elementwise"
    ops = (Elementwise,)

    @classmethod
    def candidates(
        cls, op: Elementwise, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        instructions = node.output.type.size * operation_count(op.formula)
        cost = costs.streaming(options.machine, costs.bytes_of(node), instructions)
        for result in options.arriving(node.output.type):
            inputs = [broadcast_layout(result.layout, type) for type in node.input_types]
            yield cls(options.machine).offer(inputs, [result.layout], cost)

    def lower(self, op: Elementwise, routine: Routine) -> None:
        type = routine.outputs[0].type
        views = [view.stretched(type.shape) for view in (*routine.inputs, *routine.outputs)]
        if not type.layout.blocks:
            groups = mergeable_axes([view.type for view in routine.inputs], type)
            views = [view.merged(groups) for view in views]
            type = merged_type(type, groups)
        *inputs, result = views
        with launch(routine) as code:
            for vector in vectors(code, type):
                lanes = zip(*(load(code, view, vector) for view in inputs), strict=True)
                store(code, result, vector, [lower_formula(code, op.formula, x) for x in lanes])
