"""Backpropagation through time, as a second `Recurrence` that runs from the last step to the first.

Each of its stages undoes one forward stage. Its states are the gradients of that stage's products,
states and operands, and its product takes the gates' gradients of the stage undone before it back
through their weights. The weights' gradients are then products over all steps at once.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from layoutc.building.network import Network
from layoutc.gradients.derivatives import derivative
from layoutc.gradients.elementwise import summed_to
from layoutc.gradients.rule import Flow, differentiates
from layoutc.ir import Arg, Formula, Value, call, require
from layoutc.ops import Concat, MatMul, Recurrence, Slice


@differentiates(Recurrence)
def recurrence(op: Recurrence, flow: Flow) -> list[Value | None]:
    weights, first, operands = op.roles(flow.node.inputs)
    require(all(x.shape[1] == x.shape[2] for x in weights), "a stage has several sources")
    backward = _BackwardRecurrence(op, flow)
    rules: list[Callable[[], Value | None]] = [
        *(partial(backward.of_weights, stage) for stage in range(len(weights))),
        *(partial(backward.of_first, state) for state in range(len(first))),
        *(partial(backward.of_operand, at) for at in range(len(operands))),
    ]
    return [rule() if at in flow.wanted else None for at, rule in enumerate(rules)]


class _BackwardRecurrence:
    """The gradients at every step, and what follows from them for each input.

    A gradient is known by a forward stage, and by the number of one of that stage's arguments.
    """

    def __init__(self, op: Recurrence, flow: Flow) -> None:
        self._op, self._flow, self._net = op, flow, flow.net
        self._weights, self._first, self._operands = op.roles(flow.node.inputs)
        self._stages, self._states = range(len(op.sources)), range(len(op.formulas))
        _, self._batch, self._hidden = self._first[0].shape
        self._returns = [self._returning(matrices) for matrices in self._weights]

        # Arguments are numbered as they are first named, and renumbered once all are known.
        self._arguments: dict[tuple[int, int] | Value | None, Formula] = {}
        formulas = {key: x for stage in self._stages for key, x in self._undoing(stage).items()}
        self._histories = self._run(formulas)

    def of_weights(self, stage: int) -> Value:
        net, source = self._net, self._latest(stage, self._op.sources[stage])
        columns = net.transpose(self._as_matrix(source), (0, 2, 1))
        gates = (self._as_matrix(self._at_each_step(stage, x)) for x in self._gates(stage))
        return net.add(Concat(0), *(net.add(MatMul(), columns, gate) for gate in gates))

    def of_first(self, state: int) -> Value:
        net, steps = self._net, self._op.steps
        terms = [net.narrow(self._histories[0, state], 0, steps, 1)]
        if state == self._op.sources[0]:
            gates = (net.narrow(self._histories[0, x], 0, steps, 1) for x in self._gates(0))
            terms.append(net.add(MatMul(), net.add(Concat(2), *gates), self._returns[0]))
        if arriving := self._flow.gradients[state]:
            terms.append(net.narrow(arriving, 0, 0, 1))
        return _added(net, terms)

    def of_operand(self, at: int) -> Value | None:
        argument = len(self._states) + at
        stages = (stage for stage in self._stages if (stage, argument) in self._histories)
        if not (terms := [self._at_each_step(stage, argument) for stage in stages]):
            return None
        return summed_to(self._net, _added(self._net, terms), self._operands[at])

    def _undoing(self, stage: int) -> dict[tuple[int, int], Formula]:
        """The gradients of a stage's arguments, with those of its products first."""
        op, changed = self._op, self._op.changed_in(stage)
        source = self._latest(stage, op.sources[stage])
        products = (
            self._net.add(MatMul(), source, self._net.narrow(self._weights[stage], 0, gate, 1))
            for gate in range(len(self._gates(stage)))
        )
        values = [*(self._latest(stage, x) for x in self._states), *self._operands, *products]
        given = [self._argument(value) for value in values]

        def gradient(argument: int) -> list[Formula]:
            changes = (derivative(op.formulas[x], argument, Arg(len(given))) for x in changed)
            return [
                change.substitute([*given, self._after(stage, state)])
                for state, change in zip(changed, changes, strict=True)
                if change
            ]

        terms = {gate: gradient(gate) for gate in self._gates(stage)}
        for state in self._states:
            terms[state] = gradient(state) + [self._after(stage, state)] * (state not in changed)
        for at in range(len(self._operands)):
            argument = len(self._states) + at
            if len(self._stages) + argument in self._flow.wanted and (own := gradient(argument)):
                terms[argument] = own
        zero = call(str(source.type.dtype), 0.0)
        return {(stage, at): reduce(operator.add, own or [zero]) for at, own in terms.items()}

    def _after(self, stage: int, state: int) -> Formula:
        """The gradient of a state as this stage leaves it."""
        following = (stage + 1) % len(self._stages)
        total = self._argument((following, state))
        if state == self._op.sources[following]:
            total += self._argument(None)
        if self._op.stages[state] == stage and (arriving := self._flow.gradients[state]):
            (later,) = self._net.emit_once(self._steps_from(1), arriving)
            total += self._argument(later)
        return total

    def _argument(self, key: tuple[int, int] | Value | None) -> Formula:
        """For a backward state, a tensor in the forward order of steps, or None for the product."""
        return self._arguments.setdefault(key, Arg(len(self._arguments)))

    def _run(self, formulas: dict[tuple[int, int], Formula]) -> dict[tuple[int, int], Value]:
        net, count = self._net, len(self._stages)
        # An operand that is only added to a product shares that product's gradient.
        states, places = list[tuple[int, int]](), {}
        for key, formula in formulas.items():
            stage, argument = key
            is_operand = len(self._states) <= argument < self._gates(stage).start
            twins = (x for x in states if is_operand and x[0] == stage and formulas[x] == formula)
            if (twin := next(twins, key)) == key:
                states.append(key)
            places[key] = states.index(twin)

        read = {term for formula in formulas.values() for term in formula.terms}
        operands = [k for k, x in self._arguments.items() if isinstance(k, Value) and x in read]
        order = [*states, *operands, None]
        renumbered = [Arg(order.index(key) if key in order else 0) for key in self._arguments]
        following = [(stage + 1) % count for stage in reversed(self._stages)]
        op = Recurrence(
            self._op.steps,
            sources=tuple(places[stage, self._gates(stage).start] for stage in following),
            stages=tuple(count - 1 - stage for stage, _ in states),
            formulas=tuple(formulas[key].substitute(renumbered) for key in states),
        )
        zeros = net.full(self._first[0].shape, 0, self._first[0].type.dtype)
        histories = net.emit(
            op,
            *(self._returns[stage] for stage in following),
            *[zeros] * len(states),
            *(net.flip(operand, 0) for operand in operands),
        )
        return {key: histories[place] for key, place in places.items()}

    def _gates(self, stage: int) -> range:
        """The numbers of its products among a stage's arguments."""
        first = len(self._states) + len(self._operands)
        return range(first, first + self._weights[stage].shape[0])

    def _latest(self, stage: int, state: int) -> Value:
        """A state as a forward stage read it, at each step."""
        steps = self._steps_from(int(self._op.stages[state] < stage))
        return self._net.emit_once(steps, self._flow.node.outputs[state])[0]

    def _steps_from(self, start: int) -> Slice:
        return Slice((start, 0, 0), (1, 1, 1), (self._op.steps, self._batch, self._hidden))

    def _at_each_step(self, stage: int, argument: int) -> Value:
        steps = self._op.steps
        return self._net.narrow(self._histories[stage, argument], 0, steps, steps, -1)

    def _as_matrix(self, sequence: Value) -> Value:
        return self._net.reshape(sequence, (1, self._op.steps * self._batch, self._hidden))

    def _returning(self, matrices: Value) -> Value:
        """The weights from all gates' gradients, end to end, to that of their source."""
        turned = self._net.transpose(matrices, (0, 2, 1))
        return self._net.reshape(turned, (1, matrices.shape[0] * self._hidden, self._hidden))


def _added(net: Network, terms: Sequence[Value]) -> Value:
    return reduce(partial(net.map, operator.add), terms)
