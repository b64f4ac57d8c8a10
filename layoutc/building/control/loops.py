"""A loop that runs at run time, from a function that adds the nodes of one trip."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from layoutc.building.control.bodies import OpenBody
from layoutc.building.control.branches import branch, can_join
from layoutc.building.control.carried import Carried, Invariant, Irregular, TripSizes, fitted
from layoutc.building.control.flags import at_most
from layoutc.building.network import Network
from layoutc.ir import Graph, InvalidIR, Symbol, Value, require
from layoutc.ir.control import defined_in
from layoutc.ir.sizes import highest, lowest, maximum, minimum, substituted, symbols_of
from layoutc.ops import Concat, Loop

ENDLESS = 2**62  # the count of a loop that only its condition ends
_NO_LIMIT = 2**31 - 1  # from here on, a count is an exporter's way to say that there is none
_TRIED_TRIPS = 1 << 14  # within which the end of such a loop is looked for


class EndlessGrowth(InvalidIR):
    """A loop's results take memory for each trip, and nothing limits the trips."""


@dataclass(frozen=True)
class Trip:
    """What one trip gives: the next state, the values to stack, and 1 if another may follow."""

    state: Sequence[Value]
    scanned: Sequence[Value]
    proceed: int = 1


Step = Callable[[int, Sequence[Value]], Trip]  # of the trip's number and the state
Results = tuple[list[Value], list[Value]]  # the last state, and the stacks


def trips_if(flag: int, count: int) -> int:
    """The count if the flag is 1 and the count is positive, and otherwise none."""
    return maximum(minimum(flag * count, highest(count)), 0)


def loop(net: Network, count: int, state: Sequence[Value], step: Step) -> Results:
    """`step` is called several times, in bodies of which all but the last are thrown away."""
    try:
        return _regular_loop(net, count, state, step)
    except Irregular:  # often the first trip alone differs, as a prompt does from the tokens
        pass
    if lowest(count) < 1:
        with net.nested() as nodes:
            last, stacks = _peeled(net, count, state, step)
        if can_join(last, state):
            with net.nested() as others:
                none = [net.full((0, *x.shape[1:]), 0, x.type.dtype) for x in stacks]
            bodies = OpenBody(nodes, [*last, *stacks]), OpenBody(others, [*state, *none])
            results = branch(net, minimum(count, 1), *bodies)
            return results[: len(state)], results[len(state) :]
        net.expect(1, "<=", count, "the first trip of a loop changes a rank, so it must be made")
    return _peeled(net, count, state, step)


def _peeled(net: Network, count: int, state: Sequence[Value], step: Step) -> Results:
    first = step(0, state)
    rest = trips_if(first.proceed, count - 1)
    last, stacks = _regular_loop(net, rest, first.state, lambda at, own: step(at + 1, own))
    pairs = zip(first.scanned, stacks, strict=True)
    return last, [net.add(Concat(0), net.reshape(x, (1, *x.shape)), later) for x, later in pairs]


def _regular_loop(net: Network, count: int, state: Sequence[Value], step: Step) -> Results:
    guesses: list[Carried] = [Invariant(value) for value in state]
    has_limit = highest(count) < _NO_LIMIT
    body = _settled(net, highest(count) if has_limit else _TRIED_TRIPS, guesses, step)
    if (most := body.most_trips()) is not None and most < highest(count):
        return _regular_loop(net, minimum(count, most), state, step)
    if not has_limit:
        if body.stacked or any(guess.grows for guess in body.guesses):
            raise EndlessGrowth("its results grow with each trip, and nothing limits the trips")
        body = _settled(net, highest(count), body.guesses, step)
    return body.emit(net, count)


@dataclass(frozen=True)
class _Body:
    """A trial of a body in which all guesses held. `parameters` has each guess's tensors."""

    index: Symbol
    guesses: Sequence[Carried]
    parameters: Sequence[Sequence[Value]]
    open: OpenBody
    stacked: int
    proceed: int

    def most_trips(self) -> int | None:
        """A number of trips after which the condition surely fails, as a counter's does."""
        may_proceed = at_most(self.proceed, self.open.nodes)

        def ends(trips: int) -> bool:
            return highest(substituted(may_proceed, {self.index: trips - 1})) == 0

        most = self.index.high + 1
        high = next((x for x in _doubling(most) if ends(x)), None)
        low = (high or 0) // 2
        while high and high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if ends(middle) else (middle, high)
        return high

    def may_stop(self, count: int) -> bool:
        """Whether it may end before the last trip, which a counter held to the count cannot."""
        left = Symbol("trips left", 1, self.index.high + 1, 1).size
        is_counted = self.index in symbols_of(self.proceed)
        before_last = substituted(self.proceed, {self.index: count - 1 - left})
        return lowest(before_last if is_counted else self.proceed) < 1

    def emit(self, net: Network, count: int) -> Results:
        carried, captures = [x for own in self.parameters for x in own], self.open.captures
        op = Loop(self.open.closed([*carried, *captures]), self.index, count, len(carried))
        trips = count
        if self.may_stop(count):
            symbol = net.symbol("trips", min(lowest(count), 1), highest(count))
            op, trips = replace(op, proceed=self.proceed, trips=symbol), symbol.size
        first = [x for guess in self.guesses for x in guess.first(net)]
        results = iter(net.emit(op, *first, *captures))
        pairs = zip(self.guesses, self.parameters, strict=True)
        last = [guess.value(net, list(islice(results, len(own))), trips) for guess, own in pairs]
        return last, list(islice(results, self.stacked))


def _settled(net: Network, most: int, guesses: Sequence[Carried], step: Step) -> _Body:
    """Try the body with weaker and weaker guesses, until they hold."""
    index = net.symbol("trip", 0, max(most - 1, 0))
    while True:
        with net.nested() as nodes:
            net.trips += (index.size,)
            parameters = [guess.parameters(net, index.size) for guess in guesses]
            pairs = zip(guesses, parameters, strict=True)
            state = [guess.value(net, own, index.size) for guess, own in pairs]
            trip = step(index.size, state)
            trial = TripSizes(index, defined_in(Graph(tuple(nodes), {})))
            if not can_join(state, trip.state):
                before, after = (", ".join(str(x.type) for x in y) for y in (state, trip.state))
                raise Irregular(f"a trip turns {before} into {after}")
            changes = list(zip(guesses, state, trip.state, strict=True))
            revised = [guess.revised(old, new, trial) for guess, old, new in changes]
            if revised == guesses:
                results = [x for own, _, new in changes for x in own.next(net, new, index.size + 1)]
                results += [_stackable(net, value, trial) for value in trip.scanned]
                # A body has results, even if only its condition matters.
                body = OpenBody(nodes, results or [net.constant(0)])
                return _Body(index, guesses, parameters, body, len(trip.scanned), trip.proceed)
        guesses = revised


def _stackable(net: Network, value: Value, trial: TripSizes) -> Value:
    shape = trial.at(0, value.shape)
    is_steady = trial.is_planned(shape) and trial.agree(value.shape, shape)
    require(is_steady, f"it gathers {value.type} from each trip, and that size varies")
    return fitted(net, value, shape)


def _doubling(last: int) -> Iterator[int]:
    return (min(1 << power, last) for power in range(last.bit_length() + 1))
