"""Branches and loops that are decided at run time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layoutc.ir import Array, Graph, Symbol, TensorType, require
from layoutc.ir.binding import bound, symbols_in
from layoutc.ir.control import BodyRunner, Control, by_position, defined_in, in_order
from layoutc.ir.guards import expect, expect_shape
from layoutc.ir.interpreter import run_body
from layoutc.ir.sizes import highest, lowest, maximum, may_equal, minimum, substituted


@dataclass(frozen=True)
class If(Control):
    """The results of `then` if the condition is 1, and of `otherwise` if it is 0.

    Both take all the inputs. Their results agree in dtype and rank, and may differ in size.
    """

    condition: int
    then: Graph
    otherwise: Graph

    body_fields = ("then", "otherwise")

    @cached_property
    def defines(self) -> tuple[Symbol, ...]:
        """The branches' own sizes that show in the results. The idle branch's are the lowest."""
        inner = defined_in(self.then) | defined_in(self.otherwise)
        shown = symbols_in((*_results(self.then), *_results(self.otherwise)))
        return tuple(symbol for symbol in shown if symbol in inner)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        condition = self.condition
        require(lowest(condition) >= 0 and highest(condition) <= 1, f"{condition} is not 0 or 1")
        for branch in (self.then, self.otherwise):
            _expect_arguments(inputs, _parameters(branch))
        ours, theirs = _results(self.then), _results(self.otherwise)
        require(
            [(x.dtype, x.rank) for x in ours] == [(x.dtype, x.rank) for x in theirs],
            f"one branch gives {_listed(ours)}, and the other {_listed(theirs)}",
        )
        pairs = zip(ours, theirs, strict=True)
        return tuple(a.with_shape(tuple(map(self._either, a.shape, b.shape))) for a, b in pairs)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return self.drive(inputs, {}, run_body)

    def drive(
        self, inputs: Sequence[Array], sizes: dict[Symbol, int], run_body: BodyRunner
    ) -> tuple[Array, ...]:
        branch, inner = (
            self.then if substituted(self.condition, sizes) else self.otherwise,
            {**sizes},
        )
        results = run_body(branch, inputs, inner)
        sizes.update({symbol: inner.get(symbol, symbol.low) for symbol in self.defines})
        return tuple(results)

    def _either(self, a: int, b: int) -> int:
        """The clamps change no value, but keep the bounds that the product would lose."""
        chosen = b + self.condition * (a - b)
        return minimum(maximum(chosen, min(lowest(a), lowest(b))), max(highest(a), highest(b)))


@dataclass(frozen=True)
class Loop(Control):
    """Runs the body up to `count` times, with `index` at 0, 1, 2, ...

    The first `carried` results of a trip are the first inputs of the next, and in the end the
    loop's results. Their sizes may follow the index. The body's other results are stacked.

    A loop that has a symbol for its `trips` also ends after a trip that leaves `proceed` at 0.
    """

    body: Graph
    index: Symbol
    count: int
    carried: int
    proceed: int = 1
    trips: Symbol | None = None

    body_fields = ("body",)

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return (self.index, self.trips) if self.trips else (self.index,)

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        parameters, results, carried = _parameters(self.body), _results(self.body), self.carried
        require(0 <= carried <= min(len(parameters), len(results)), f"it cannot carry {carried}")
        require(self.trips or self.proceed == 1, "it may stop early, but has no size for its trips")
        most = min(self.index.high + 1, self.trips.high) if self.trips else self.index.high + 1
        expect(0, "<=", self.count, f"a loop cannot make {self.count} trips")
        expect(self.count, "<=", most, f"a loop may make at most {most} trips")
        _expect_arguments(inputs, bound(parameters, {self.index: 0}))

        following = bound(parameters[:carried], {self.index: self.index.size + 1})
        for wanted, given in zip(following, results, strict=False):
            is_alike = (given.dtype, given.rank) == (wanted.dtype, wanted.rank)
            require(
                is_alike and all(map(may_equal, given.shape, wanted.shape)),
                f"a trip gives {given} where the next takes {wanted}",
            )
        varying = {self.index, *defined_in(self.body)}
        for stacked in results[carried:]:
            require(varying.isdisjoint(symbols_in(stacked)), f"{stacked} varies from trip to trip")
        trips = self.trips.size if self.trips else self.count
        last = bound(parameters[:carried], {self.index: trips})
        return (*last, *(x.with_shape((trips, *x.shape)) for x in results[carried:]))

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        return self.drive(inputs, {}, run_body)

    def drive(
        self, inputs: Sequence[Array], sizes: dict[Symbol, int], run_body: BodyRunner
    ) -> tuple[Array, ...]:
        state, rest, trips = inputs[: self.carried], inputs[self.carried :], 0
        types = bound(_results(self.body)[self.carried :], sizes)
        stacks = [[np.empty((0, *type.shape), type.dtype.numpy)] for type in types]
        for index in range(substituted(self.count, sizes)):
            inner = {**sizes, self.index: index}
            results = run_body(self.body, [*state, *rest], inner)
            state, trips = results[: self.carried], index + 1
            for stack, result in zip(stacks, results[self.carried :], strict=True):
                stack.append(np.asarray(result)[None])
            if not substituted(self.proceed, inner):
                break
        if self.trips:
            sizes[self.trips] = trips
        return (*state, *map(np.concatenate, stacks))


def _parameters(body: Graph) -> tuple[TensorType, ...]:
    _require_positional(list(body.inputs))
    return tuple(value.type for value in in_order(body.inputs))


def _results(body: Graph) -> tuple[TensorType, ...]:
    _require_positional(list(body.outputs))
    return tuple(value.type for value in in_order(body.outputs))


def _require_positional(names: Sequence[str]) -> None:
    require(set(names) == set(by_position(names)), f"a body has {names} in place of '0', '1', ...")


def _expect_arguments(given: Sequence[TensorType], wanted: Sequence[TensorType]) -> None:
    problem = f"a body takes {_listed(wanted)}, not {_listed(given)}"
    require([x.dtype for x in given] == [x.dtype for x in wanted], problem)
    for argument, parameter in zip(given, wanted, strict=True):
        expect_shape(argument.shape, parameter.shape, problem)


def _listed(types: Sequence[TensorType]) -> str:
    return ", ".join(map(str, types)) or "nothing"
