"""Recurrent layers: a round of tasks for each stage of each step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.kernel import CpuKernel, CpuMenu
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.loops.tiling import Sweep
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div, index
from layoutc.codegen.tir.formulas import lower_formula
from layoutc.ir import Layout, Node
from layoutc.ops import Recurrence
from layoutc.passes.selection import Candidate

_ACCUMULATORS = 8  # enough to hide the latency of an FMA


@dataclass(frozen=True)
class Stepping(CpuKernel):
    """A task computes every gate of `columns` hidden units, so it can finish them by itself."""

    name = "stepping"
    ops = (Recurrence,)

    rows: int
    columns: int

    @classmethod
    def candidates(cls, op: Recurrence, node: Node, menu: CpuMenu) -> Iterator[Candidate]:
        machine, (weights, states, operands) = menu.machine, op.roles(node.input_types)
        gates, (_, batch, hidden) = max(type.shape[0] for type in weights), states[0].shape
        rows = min(batch, max((machine.registers - 1) // gates - 1, 1), _ACCUMULATORS)
        vectors = min(ceil_div(_ACCUMULATORS, gates * rows), ceil_div(hidden, machine.lanes))
        kernel = cls(machine, rows, vectors * machine.lanes)
        panels = Layout((2, 1, 0), ((2, kernel.columns),))
        layouts = [*[panels] * len(weights), *(type.layout for type in (*states, *operands))]
        work = sum(type.size for type in weights) * batch / machine.lanes
        cost = op.steps * (costs.LAUNCH + work)
        yield kernel.offer(layouts, [type.layout for type in node.types], cost)

    def lower(self, op: Recurrence, routine: Routine) -> None:
        _, states, _ = op.roles(routine.inputs)
        _, batch, hidden = states[0].type.shape
        with routine.launch() as code:
            for first, history in zip(states, routine.outputs, strict=True):
                for position in Sweep.over(self.machine, first.type).indices(code):
                    history.store(code, position, first[position])

        stages, panels = len(op.sources), ceil_div(hidden, self.columns)
        with (
            routine.launch(rounds=op.steps * stages) as code,
            code.tasks(op.steps, stages, panels) as (step, current, panel),
        ):
            for stage in range(stages):
                with code.when(index(current) == stage):
                    for units in code.spans(hidden, self.columns, first=panel, count=1):
                        for samples in code.spans(batch, self.rows):
                            self._advance(code, op, routine, step, stage, samples, units)

    def _advance(
        self,
        code: Code,
        op: Recurrence,
        routine: Routine,
        step: Expr,
        stage: int,
        samples: Span,
        units: Span,
    ) -> None:
        weights, _, operands = op.roles(routine.inputs)
        gates, hidden, _ = weights[stage].type.shape
        panel = weights[stage].at((0, 0, units.start))
        latest = [
            history.at((step + int(changed < stage), 0, 0))
            for history, changed in zip(routine.outputs, op.stages, strict=True)
        ]

        def term(row: Expr, column: Expr, at: Sequence[Expr]) -> Expr:
            source = latest[op.sources[stage]][0, samples.start + row, at[0]]
            return source * panel.shifted(column)[0, at[0], 0]

        shape = samples.size, gates * self.columns
        sums = reduce_tile(code, shape, self.machine.lanes, [hidden], term)
        for row, column in code.tile(samples.size, units.size, self.machine.lanes):
            place = samples.start + row, units.start + column
            arguments = [state[0, *place] for state in latest]
            arguments += [operand[step, *place] for operand in operands]
            arguments += [sums(row, gate * self.columns + column) for gate in range(gates)]
            arguments = list(map(code.let, arguments))
            for state in op.changed_in(stage):
                value = lower_formula(code, op.formulas[state], arguments)
                routine.outputs[state].store(code, (step + 1, *place), value)
