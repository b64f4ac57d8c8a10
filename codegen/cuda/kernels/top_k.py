"""TopK: a thread for each line, which streams past a heap that lies in the result."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.top_k import write_top_k
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.lines import LINE_THREADS, line_offers, lines
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Node
from layoutc.ops import TopK
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaTopK(CudaKernel):
    """It suits many short lines."""

    name = "top_k"
    ops = (TopK,)

    @classmethod
    def candidates(cls, op: TopK, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        return line_offers(cls(options.machine), op.axis, node, options)

    def lower(self, op: TopK, routine: Routine) -> None:
        (data,), (values, indices) = routine.inputs, routine.outputs
        with launch(routine, LINE_THREADS) as code:
            for line in lines(code, data.type, op.axis):
                # An empty heap has no top to compare with.
                with code.when(code.index(op.count) > 0):
                    write_top_k(code, op, line, data, values, indices)
