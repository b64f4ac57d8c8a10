"""LSTM, GRU and RNN.

for each step, and each stage of it:       a round of tasks, with a barrier after it
    for each panel of hidden units:        a task
        for each tile of samples:
            all gates += state × weights   in registers, while the panel streams
            update the states
"""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.rnn import RnnCell
from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuLayoutOptions
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.loops.tiling import Tiling
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div, index
from layoutc.ir import Layout, Node
from layoutc.ops import Recurrence
from layoutc.passes.selection import Candidate

_ACCUMULATORS = 8  # enough to hide the latency of an FMA


@dataclass(frozen=True)
class CpuRnn(CpuKernel):
    """A task computes every gate of `tile_n` hidden units, so it can finish them by itself."""

    name = "rnn"
    ops = (Recurrence,)

    tile_m: int
    tile_n: int

    @classmethod
    def candidates(
        cls, op: Recurrence, node: Node, options: CpuLayoutOptions
    ) -> Iterator[Candidate]:
        machine = options.machine
        weights, states, operands = op.roles(node.input_types)
        gates = max(type.shape[0] for type in weights)
        _, batch, hidden = states[0].shape
        rows = min(batch, max((machine.registers - 1) // gates - 1, 1), _ACCUMULATORS)
        vectors = min(ceil_div(_ACCUMULATORS, gates * rows), ceil_div(hidden, machine.lanes))
        kernel = cls(machine, rows, vectors * machine.lanes)
        panels = Layout((2, 1, 0), ((2, kernel.tile_n),))
        layouts = [*[panels] * len(weights), *(type.layout for type in (*states, *operands))]
        work = sum(type.size for type in weights) * batch / machine.lanes
        cost = op.steps * (costs.LAUNCH + work)
        yield kernel.offer(layouts, [type.layout for type in node.types], cost)

    def lower(self, op: Recurrence, routine: Routine) -> None:
        _, states, _ = op.roles(routine.inputs)
        _, batch, hidden = states[0].type.shape
        with routine.launch() as code:
            for first, history in zip(states, routine.outputs, strict=True):
                for position in Tiling.over(self.machine, first.type).indices(code):
                    history.store(code, position, first[position])

        stages, panels = len(op.sources), ceil_div(hidden, self.tile_n)
        with (
            routine.launch(rounds=op.steps * stages) as code,
            code.tasks(op.steps, stages, panels) as (step, current, panel),
        ):
            for stage in range(stages):
                with code.when(index(current) == stage):
                    for units in code.spans(hidden, self.tile_n, first=panel, count=1):
                        for samples in code.spans(batch, self.tile_m):
                            self._advance(code, RnnCell(op, routine, step, stage), samples, units)

    def _advance(self, code: Code, cell: RnnCell, samples: Span, units: Span) -> None:
        lanes, panel = self.machine.lanes, cell.weights.at((0, 0, units.start))

        def term(row: Expr, column: Expr, k: Index) -> Expr:
            return cell.term(samples.start + row, k[0], lambda at: panel.shifted(column)[0, at, 0])

        sums = reduce_tile(code, (samples.size, cell.gates * self.tile_n), lanes, [cell.k], term)
        for row, column in code.tile(samples.size, units.size, lanes):
            gates = [sums(row, gate * self.tile_n + column) for gate in range(cell.gates)]
            cell.update(code, samples.start + row, units.start + column, gates)
