"""What happens to a vector of sums on its way from registers to memory."""

from layoutc.codegen.common.conv.statistics import SQUARES, SUMS, Statistics
from layoutc.codegen.common.epilogue import AxisGroups, Epilogue
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span
from layoutc.codegen.tir.formulas import constant, operation_count
from layoutc.ir import DType, Node
from layoutc.ops import Contraction


class CpuEpilogue(Epilogue):
    """Applies an op's epilogue, stores the result, and gathers its statistics if it has any.

    A task that gathers statistics first `open`s its slot, one of `slots`.
    """

    def __init__(
        self,
        op: Contraction,
        routine: Routine,
        lanes: int,
        slots: int = 0,
        groups: AxisGroups | None = None,
    ) -> None:
        super().__init__(op, routine, groups)
        self._routine, self._lanes = routine, lanes
        self._statistics = Statistics(routine, slots) if routine.outputs[1:] else None
        self._slot: Expr = 0

    def open(self, code: Code, slot: Expr, first_channel: Expr, channels: int) -> None:
        self._slot = slot
        if self._statistics:
            with code.loops([2, channels]) as (moment, channel):
                index = slot, moment, first_channel + channel
                self._statistics.partial.store(code, index, constant(0, DType.f64))

    def store(self, code: Code, index: Index, total: Expr) -> None:
        value = self.apply(code, total, [extra[index] for extra in self.extras])
        if self._statistics:
            sums, wide = self._statistics.partial, value.astype("float64")
            for moment, term in ((SUMS, wide), (SQUARES, wide * wide)):
                place = self._slot, moment, index[1]
                sums.store(code, place, sums[place] + term)
        self.result.store(code, index, value)

    def finish(self) -> None:
        """The launch that adds up the slots of the statistics, if there are any."""
        if self._statistics:
            with self._routine.launch() as code, code.tasks(1):
                for channels in code.spans(self._statistics.channels, self._lanes):
                    self._add_slots(code, self._statistics, channels)

    def _add_slots(self, code: Code, statistics: Statistics, channels: Span) -> None:
        def term(moment: Expr, lane: Expr, slot: Index) -> Expr:
            return statistics.partial[*slot, moment, channels.start + lane]

        sums = reduce_tile(code, (2, channels.size), self._lanes, [statistics.slots], term)
        for lane in code.vectors(channels.size, self._lanes):
            totals = sums(SUMS, lane), sums(SQUARES, lane)
            statistics.store_moments(code, channels.start + lane, *totals)


def epilogue_cost(machine: Machine, op: Contraction, node: Node, is_vectorised: bool) -> float:
    """The cost of the whole epilogue; more if the result's layout scatters a tile's vectors."""
    result = node.types[0]
    streams = 1 + sum(type.size == result.size for type in node.input_types[2:])
    per_access = 1 if is_vectorised else machine.lanes * costs.SCATTER * 1.5
    per_vector = operation_count(op.epilogue) / machine.vector_ports + streams * per_access
    memory = costs.traffic(machine, streams * result.nbytes)
    return result.size / machine.lanes * per_vector + 0.5 * memory
