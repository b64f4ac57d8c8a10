"""What is known of a value that a loop carries from trip to trip.

Each starts as `Invariant`. A trial of the body confirms a guess or gives a weaker one, and guesses
that all hold in one trial hold in every trip, by induction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.building.network import Network
from layoutc.ir import DType, InvalidIR, Shape, Symbol, Value
from layoutc.ir.sizes import highest, substituted, symbols_of
from layoutc.ops.sizes import sizes_of

_MOST_COUNTERS = 64  # in one tensor


class Irregular(InvalidIR):
    """A carried value changes in a way that no guess describes."""


@dataclass(frozen=True)
class TripSizes:
    """The symbol that counts a body's trips, and those that the body itself defines."""

    index: Symbol
    inner: set[Symbol]

    def at(self, trip: int, sizes: Sequence[int]) -> Shape:
        return tuple(substituted(size, {self.index: trip}) for size in sizes)

    def is_planned(self, sizes: Sequence[int]) -> bool:
        """Whether they are known before the trip starts."""
        return self.inner.isdisjoint(symbols_of(*sizes))

    def first_change(self, before: Sequence[int], after: Sequence[int]) -> Shape:
        return self.at(0, [new - old for old, new in zip(before, after, strict=True)])

    def agree(self, shape: Shape, wanted: Shape) -> bool:
        """A slice at the index is clamped to its axis, and so is whole only under a guard."""
        differences = [a - b for a, b in zip(shape, wanted, strict=True) if a != b]
        if not all(self.index in symbols_of(x) for x in differences):
            return False
        largest = {x: x.high for x in symbols_of(*differences) if x != self.index}
        samples = (x for trip in range(3) for x in self.at(trip, differences))
        return self.is_planned(differences) and not any(substituted(x, largest) for x in samples)


@dataclass(frozen=True)
class Carried(ABC):
    """A guess at how a value changes, and the tensors that the loop carries to represent it."""

    initial: Value

    def first(self, net: Network) -> list[Value]:
        """The tensors before the first trip."""
        return []

    def parameters(self, net: Network, trip: int) -> list[Value]:
        """The tensors as inputs of the body."""
        return []

    def next(self, net: Network, value: Value, trip: int) -> list[Value]:
        """The tensors for the trip with this number, from the value that the one before gave."""
        return []

    @abstractmethod
    def value(self, net: Network, tensors: Sequence[Value], trips: int) -> Value:
        """The value after so many trips."""

    @abstractmethod
    def revised(self, before: Value, after: Value, trial: TripSizes) -> Carried:
        """The same guess if a trip bears it out, and otherwise a weaker one."""

    @property
    def grows(self) -> bool:
        return False

    def _by_shape(self, before: Value, after: Value, trial: TripSizes) -> Carried:
        if not trial.is_planned(after.shape):
            return Bounded.of(self.initial, before, after, trial)
        return Linear(self.initial, trial.first_change(before.shape, after.shape))


@dataclass(frozen=True)
class Invariant(Carried):
    """It never changes, so the body sees the outer value, and weights stay constants."""

    def value(self, net: Network, tensors: Sequence[Value], trips: int) -> Value:
        return self.initial

    def revised(self, before: Value, after: Value, trial: TripSizes) -> Carried:
        if after == before:
            return self
        if before.type == after.type and highest(before.type.size) <= _MOST_COUNTERS:
            old, new = sizes_of(before), sizes_of(after)
            if old and new and trial.is_planned(new):
                return Counter(self.initial, tuple(old), trial.first_change(old, new))
        return self._by_shape(before, after, trial)


@dataclass(frozen=True)
class Counter(Carried):
    """Its elements are sizes, and each trip adds the same `steps` to them."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]

    def value(self, net: Network, tensors: Sequence[Value], trips: int) -> Value:
        sizes = net.sizes(_advanced(self.starts, self.steps, trips), self.initial.shape)
        return net.cast(sizes, self.initial.type.dtype)

    def revised(self, before: Value, after: Value, trial: TripSizes) -> Carried:
        wanted = _advanced(self.starts, self.steps, trial.index.size + 1)
        if before.type == after.type and sizes_of(after) == list(wanted):
            return self
        return Linear(self.initial, (0,) * before.type.rank)


@dataclass(frozen=True)
class Linear(Carried):
    """A tensor whose sizes each trip changes by the same `growth`, which is mostly none."""

    growth: Shape

    def first(self, net: Network) -> list[Value]:
        return [self.initial]

    def parameters(self, net: Network, trip: int) -> list[Value]:
        return [net.input("", self._shape(trip), self.initial.type.dtype)]

    def next(self, net: Network, value: Value, trip: int) -> list[Value]:
        return [fitted(net, value, self._shape(trip))]

    def value(self, net: Network, tensors: Sequence[Value], trips: int) -> Value:
        return tensors[0]

    def revised(self, before: Value, after: Value, trial: TripSizes) -> Carried:
        if trial.agree(after.shape, self._shape(trial.index.size + 1)):
            return self
        guess = self._by_shape(before, after, trial)
        if isinstance(guess, Linear) and (self.grows or not guess.grows):
            raise Irregular(f"a trip turns {before.type} into {after.type}")
        return guess

    @property
    def grows(self) -> bool:
        return any(change != 0 for change in self.growth)

    def _shape(self, trips: int) -> Shape:
        return _advanced(self.initial.shape, self.growth, trips)


@dataclass(frozen=True)
class Bounded(Carried):
    """Some of its sizes depend on data. It is carried padded to `bounds`, beside those sizes."""

    bounds: tuple[tuple[int, int], ...]  # by axis
    gains: bool

    @classmethod
    def of(cls, initial: Value, before: Value, after: Value, trial: TripSizes) -> Bounded:
        """No trip is taken to add more than the first can. One that does fails the run."""
        changes = enumerate(new - old for old, new in zip(before.shape, after.shape, strict=True))
        gains = {axis: max(highest(change), 0) for axis, change in changes if change != 0}
        trips = trial.index.high + 1
        bounds = ((axis, highest(initial.shape[axis]) + trips * x) for axis, x in gains.items())
        return cls(initial, tuple(bounds), any(gains.values()))

    def first(self, net: Network) -> list[Value]:
        return self.next(net, self.initial, 0)

    def parameters(self, net: Network, trip: int) -> list[Value]:
        counts = (net.input("", (), DType.i64) for _ in self.bounds)
        return [net.input("", self._padded, self.initial.type.dtype), *counts]

    def next(self, net: Network, value: Value, trip: int) -> list[Value]:
        counts = [net.sizes([value.shape[axis]], ()) for axis, _ in self.bounds]
        for axis, bound in self.bounds:
            problem = f"a carried value may grow to {bound} along axis {axis}"
            net.expect(value.shape[axis], "<=", bound, problem)
            value = net.pad(value, axis, 0, bound - value.shape[axis])
        return [fitted(net, value, self._padded), *counts]

    def value(self, net: Network, tensors: Sequence[Value], trips: int) -> Value:
        value, *counts = tensors
        for (axis, bound), count in zip(self.bounds, counts, strict=True):
            value = net.narrow(value, axis, 0, net.read_size(count, "carried", 0, bound))
        return value

    def revised(self, before: Value, after: Value, trial: TripSizes) -> Carried:
        return self

    @property
    def grows(self) -> bool:
        return self.gains

    @property
    def _padded(self) -> Shape:
        bounds = dict(self.bounds)
        return tuple(bounds.get(axis, size) for axis, size in enumerate(self.initial.shape))


def fitted(net: Network, value: Value, shape: Shape) -> Value:
    """With these sizes, to which guards hold its own."""
    for own, wanted in zip(value.shape, shape, strict=True):
        net.expect(own, "==", wanted, f"a trip gives {value.type}, where {shape} is needed")
    return net.reshape(value, shape)


def _advanced(starts: Sequence[int], steps: Sequence[int], trips: int) -> Shape:
    return tuple(start + trips * step for start, step in zip(starts, steps, strict=True))
