"""The loop of an LSTM, a GRU or a plain RNN, as one op."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from layoutc.ir import Array, Carried, Formula, Op, Shape, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ir.guards import expect_shape
from layoutc.ops.elementwise import broadcast_shape

T = TypeVar("T")


@dataclass(frozen=True)
class Recurrence(Op):
    """States of shape [batch, hidden] that change over `steps` steps, each of one or more stages.

    A stage multiplies its source state by its weights, [gates, hidden, hidden], and then gives
    some states new values, all at once. A formula's arguments are every state's latest value,
    then each operand at this step, then the product for each gate. Weights with n times as many
    rows multiply n states, from the source on, end to end.

    The inputs are each stage's weights, each state's first value as [1, batch, hidden], and the
    operands, which broadcast to [steps, batch, hidden]. The results are each state's history,
    [1 + steps, batch, hidden].
    """

    steps: int
    sources: tuple[int, ...]  # for each stage
    stages: tuple[int, ...]  # for each state, the stage that changes it
    formulas: tuple[Formula, ...]  # for each state

    def roles(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """The weights, first values and operands."""
        stages, states = len(self.sources), len(self.formulas)
        return inputs[:stages], inputs[stages : stages + states], inputs[stages + states :]

    def changed_in(self, stage: int) -> list[int]:
        return [state for state, own in enumerate(self.stages) if own == stage]

    def sources_of(self, stage: int, weights: Shape) -> range:
        _, rows, hidden = weights
        first = self.sources[stage]
        return range(first, first + (1 if rows == hidden else rows // hidden))

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        weights, states, operands = self.roles(inputs)
        first = states[0]
        require(
            len(states) == len(self.stages) == len(self.formulas)
            and set(self.stages) == set(range(len(weights)))
            and set(self.sources) <= set(range(len(states))),
            "its stages and states do not fit each other",
        )
        problem = f"weights {', '.join(map(str, weights))} do not fit {', '.join(map(str, states))}"
        require(
            first.rank == 3
            and all(matrix.rank == 3 and matrix.shape[2] == first.shape[2] for matrix in weights)
            and all(self._fits(stage, matrix.shape) for stage, matrix in enumerate(weights))
            and all(type.dtype == first.dtype for type in (*weights, *states)),
            problem,
        )
        for state in states:
            expect_shape(state.shape, (1, *first.shape[1:]), problem)
        whole = (self.steps, *first.shape[1:])
        stretched = broadcast_shape([whole, *(operand.shape for operand in operands)])
        expect_shape(stretched, whole, f"the operands do not broadcast to {whole}")
        for stage, formula in zip(self.stages, self.formulas, strict=True):
            dtype = formula.dtype([x.dtype for x in self._arguments(inputs, stage)])
            require(dtype == first.dtype, f"{formula} gives {dtype}, not {first.dtype}")
        return (first.with_shape((1 + self.steps, *first.shape[1:])),) * len(states)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        weights, first, operands = self.roles(inputs)
        histories = [[widened(state[0])] for state in first]
        for step in range(self.steps):
            now = [operand[step % len(operand)] for operand in operands]
            for stage, matrices in enumerate(weights):
                latest = [history[-1] for history in histories]
                sources = [latest[state] for state in self.sources_of(stage, matrices.shape)]
                arguments = [*latest, *now, *(np.concatenate(sources, -1) @ matrices)]
                dtypes = [type.dtype for type in self._arguments(types, stage)]
                for state in self.changed_in(stage):
                    value = self.formulas[state].evaluate(dtypes, arguments)
                    histories[state].append(np.broadcast_to(value, latest[state].shape))
        return tuple(map(np.stack, histories))

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        weights, *rest = self.roles(inputs)
        return [{} for _ in weights] + [{1: 1} for role in rest for _ in role]

    def _fits(self, stage: int, weights: Shape) -> bool:
        sources = self.sources_of(stage, weights)
        return weights[1] == len(sources) * weights[2] and sources.stop <= len(self.formulas)

    def _arguments(self, inputs: Sequence[TensorType], stage: int) -> list[TensorType]:
        weights, states, operands = self.roles(inputs)
        return [*states, *operands, *[states[0]] * weights[stage].shape[0]]
