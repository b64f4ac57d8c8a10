"""Tensors that are made of run-time sizes alone: a few sizes, or the numbers up to one."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.sizes import iota_element, write_sizes
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Node
from layoutc.ops import Iota, Sizes
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CpuSizes(CpuKernel):
    """One task writes all."""

    name = "sizes"
    ops = (Sizes, Iota)

    @classmethod
    def candidates(
        cls, op: Sizes | Iota, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        type = node.output.type
        yield cls(options.machine).offer([], [type.layout], costs.LAUNCH + type.size)

    def lower(self, op: Sizes | Iota, routine: Routine) -> None:
        (result,) = routine.outputs
        with routine.launch() as code, code.tasks(1):
            if isinstance(op, Sizes):
                write_sizes(code, op, result)
            else:
                with code.loop(op.count) as at:
                    result.store(code, [at], iota_element(at))
