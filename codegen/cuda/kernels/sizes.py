"""Tensors that are made of run-time sizes alone: a few sizes, or the numbers up to one."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.sizes import iota_element, write_sizes
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Node
from layoutc.ops import Iota, Sizes
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class CudaSizes(CudaKernel):
    """One thread writes all the sizes, and each number of an iota has a thread."""

    name = "sizes"
    ops = (Sizes, Iota)

    @classmethod
    def candidates(
        cls, op: Sizes | Iota, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        cost = costs.streaming(options.machine, costs.bytes_of(node), serial_loads=0)
        yield cls(options.machine).offer([], [node.output.type.layout], cost)

    def lower(self, op: Sizes | Iota, routine: Routine) -> None:
        (result,) = routine.outputs
        with launch(routine) as code:
            if isinstance(op, Sizes):
                with code.items([1]):
                    write_sizes(code, op, result)
            else:
                with code.items([op.count]) as (at,):
                    result.store(code, [at], iota_element(at))
