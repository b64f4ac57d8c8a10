"""What happens to a sum of products on its way from registers to memory."""

from collections.abc import Sequence

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.gemm.statistics import Statistics
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import lower_formula, operation_count
from layoutc.ir import Node
from layoutc.ops import Contraction


class Epilogue:
    """Applies an op's epilogue, stores the result, and gathers its statistics if it has any.

    `groups` merges the result's axes into those that the kernel counts in; channels stay axis 1.
    A task that gathers statistics first `open`s its slot, one of `slots`.
    """

    def __init__(
        self,
        op: Contraction,
        routine: Routine,
        lanes: int,
        slots: int = 0,
        groups: Sequence[Sequence[int]] | None = None,
    ) -> None:
        result, *moments = routine.outputs
        groups = groups or [[axis] for axis in range(result.type.rank)]
        self._formula = op.epilogue
        self._result, *self._extras = (
            view.stretched(result.type.shape).merged(groups)
            for view in (result, *routine.inputs[2:])
        )
        self._statistics = Statistics(routine, slots, lanes) if moments else None
        self._slot: Expr = 0

    def open(self, code: Code, slot: Expr, first_channel: Expr, channels: int) -> None:
        self._slot = slot
        if self._statistics:
            self._statistics.clear(code, slot, first_channel, channels)

    def store(self, code: Code, index: Sequence[Expr], total: Expr) -> None:
        value = lower_formula(
            code, self._formula, [total, *(extra[index] for extra in self._extras)]
        )
        if self._statistics:
            self._statistics.add(code, self._slot, index[1], value)
        self._result.store(code, index, value)

    def finish(self) -> None:
        if self._statistics:
            self._statistics.finish()


def epilogue_cost(machine: Machine, op: Contraction, node: Node, is_vectorised: bool) -> float:
    """The cost of the whole epilogue; more if the result's layout scatters a tile's vectors."""
    result = node.types[0]
    streams = 1 + sum(type.size == result.size for type in node.input_types[2:])
    per_access = 1 if is_vectorised else machine.lanes * costs.SCATTER * 1.5
    per_vector = operation_count(op.epilogue) / machine.vector_ports + streams * per_access
    return result.size / machine.lanes * per_vector + 0.5 * costs.traffic(
        machine, streams * result.nbytes
    )
