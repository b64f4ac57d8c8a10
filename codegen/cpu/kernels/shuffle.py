"""Dimshuffle: a transpose in square tiles.

A tile is loaded as vectors along the source's innermost axis, and stored as vectors along the
result's. If those are one axis, it is a plain copy.
"""

from dataclasses import dataclass

from layoutc.codegen.cpu.loops.transpose import transpose_cost, write_transposed
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.base import ShuffleKernel
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import TensorType
from layoutc.ops import Dimshuffle
from layoutc.ops.axes import invert, permute


@dataclass(frozen=True)
class CpuShuffle(ShuffleKernel[Machine]):
    """Any permutation, into any layout."""

    def cost(self, source: TensorType, result: TensorType) -> float:
        return transpose_cost(self.machine, source.layout, result, 1, 2 * result.nbytes)

    def lower(self, op: Dimshuffle, routine: Routine) -> None:
        (data,), (result,) = routine.inputs, routine.outputs
        source, back = data.type.layout.transposed(op.perm), invert(op.perm)
        with routine.launch() as code:
            write_transposed(code, self.machine, source, result, lambda at: data[permute(at, back)])
