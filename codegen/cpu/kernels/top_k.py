"""TopK: tasks share out the lines, and each line streams past a heap that lies in the result."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.top_k import write_top_k
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.tiling import Tiling, line_starts
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Node
from layoutc.ops import TopK
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CpuTopK(CpuKernel):
    """One line at a time, without vectors."""

    name = "top_k"
    ops = (TopK,)

    @classmethod
    def candidates(cls, op: TopK, node: Node, options: CpuLayoutOptions) -> Iterator[Candidate]:
        for data in options.arriving(node.inputs[0].type):
            cost = costs.LAUNCH + 3 * data.size + costs.traffic(options.machine, data.nbytes)
            yield cls(options.machine).offer([data.layout], [data.layout] * 2, cost)

    def lower(self, op: TopK, routine: Routine) -> None:
        (data,), (values, indices) = routine.inputs, routine.outputs
        lines = Tiling(
            self.machine,
            line_starts(values.type, op.axis),
            vector_axis=None,
            row_axis=None,
            rows=1,
            columns=1,
            effort=4 * data.type.shape[op.axis],
        )
        with routine.launch() as code:
            for line in lines.indices(code):
                write_top_k(code, op, line, data, values, indices)
