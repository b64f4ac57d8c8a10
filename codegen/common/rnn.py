"""One stage of one time step of a recurrent layer: what it multiplies, and what it updates."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr
from layoutc.codegen.tir.formulas import lower_formula
from layoutc.ops import Recurrence


class RnnCell:
    """The gates are the sources, end to end, times `weights[gate, row, unit]`.

    Each output holds a state's whole history, and step t writes its entry t + 1.
    """

    def __init__(self, op: Recurrence, routine: Routine, step: Expr, stage: int) -> None:
        weights, _, self._operands = op.roles(routine.inputs)
        self._op, self._histories, self._step, self._stage = op, routine.outputs, step, stage
        # A state that an earlier stage changes is read as that stage left it.
        self._latest = [
            history.at((step + int(changed < stage), 0, 0))
            for history, changed in zip(routine.outputs, op.stages, strict=True)
        ]
        self.weights = weights[stage]
        self._sources = [self._latest[x] for x in op.sources_of(stage, self.weights.type.shape)]
        self.gates, _, self.k = self.weights.type.shape

    def term(self, sample: Expr, k: Expr, weight: Callable[[Expr], Expr]) -> Expr:
        """What element k of every source adds to a gate, whose `weight` goes by row."""
        products = (x[0, sample, k] * weight(at * self.k + k) for at, x in enumerate(self._sources))
        return reduce(operator.add, products)

    def update(self, code: Code, sample: Expr, unit: Expr, gates: Sequence[Expr]) -> None:
        """Compute and store the new states of one hidden unit."""
        states = [state[0, sample, unit] for state in self._latest]
        operands = [operand[self._step, sample, unit] for operand in self._operands]
        arguments = [code.let(x) for x in (*states, *operands, *gates)]
        for state in self._op.changed_in(self._stage):
            value = lower_formula(code, self._op.formulas[state], arguments)
            self._histories[state].store(code, (self._step + 1, sample, unit), value)
