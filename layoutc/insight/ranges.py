"""The sizes that a graph or a library takes, and choosing among them."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from layoutc.errors import UsageError
from layoutc.ir import Builder, Graph, Guard, InvalidIR, Shape, Size, Symbol
from layoutc.ir.binding import Binding, as_linear, bound, solved, symbols_in
from layoutc.ir.sampling import sizes_near
from layoutc.ir.sizes import highest, lowest, usual
from layoutc.ir.text import size_from_text
from layoutc.runtime.manifest import EntryRecord

if TYPE_CHECKING:
    from layoutc.codegen import Program

At = Mapping[str, Sequence[int]]  # by name: an input's shape, or one dimension's size
Wish = Callable[[Symbol], int]


@dataclass(frozen=True)
class Ranges:
    """The inputs' shapes, and the guards that a run checks of them before it starts."""

    inputs: Mapping[str, Shape]
    guards: Sequence[Guard]

    @classmethod
    def of(cls, graph: Graph) -> "Ranges":
        inputs = {name: value.shape for name, value in graph.inputs.items()}
        known = set(symbols_in(tuple(inputs.values())))
        guards = dict.fromkeys(node.op for node in graph.nodes if isinstance(node.op, Guard))
        return cls(inputs, [x for x in guards if known.issuperset(symbols_in(x))])

    @classmethod
    def of_program(cls, program: "Program") -> "Ranges":
        checks = ((x.condition, x.problem) for x in program.guards)
        guards = [Guard(x.left, x.relation, x.right, problem) for x, problem in checks]
        return cls({name: type.shape for name, type in program.inputs.items()}, guards)

    @classmethod
    def of_entry(cls, entry: EntryRecord) -> "Ranges":
        symbols = {name: Symbol(name, *numbers) for name, numbers in (entry.sizes or {}).items()}

        size = partial(size_from_text, symbols=symbols)
        inputs = {
            name: tuple(map(size, x._range.formulas)) if x._range else x.shape
            for name, x in entry.inputs.items()
        }
        guards = [Guard(size(a), relation, size(b), why) for a, relation, b, why in entry.guards]
        return cls(inputs, guards)

    @cached_property
    def dimensions(self) -> dict[str, Size]:
        """Those that have a range, by the names of their symbols."""
        sizes = itertools.chain(*self.inputs.values())
        return {size.symbols[0].name: size for size in sizes if isinstance(size, Size)}

    def described(self) -> list[str]:
        """A line for each range and each guard."""
        lines = [f"{name}: {_span(x)}, usually {usual(x)}" for name, x in self.dimensions.items()]
        return lines + [f"guard: {x}" for x in dict.fromkeys(g.condition for g in self.guards)]

    def by_name(self, sizes: Binding) -> dict[str, int]:
        return {name: bound(size, sizes) for name, size in self.dimensions.items()}

    def spelled(self, sizes: Binding) -> str:
        return " ".join(f"{name}={size}" for name, size in self.by_name(sizes).items())

    def shapes(self, sizes: Binding) -> dict[str, Shape]:
        return {name: bound(shape, sizes) for name, shape in self.inputs.items()}

    def at(self, given: At, wanted: Wish = lambda symbol: symbol.usual) -> dict[Symbol, int]:
        """The sizes that are not given are as near the `wanted` ones as the guards allow."""
        declared = {name: self._declared(name, sizes) for name, sizes in given.items()}
        try:
            chosen = solved({name: tuple(x) for name, x in given.items()}, declared)
        except InvalidIR as error:
            raise UsageError(f"{error}. Choose sizes within those of --shape.") from None
        left = Ranges(self.shapes(chosen), [bound(guard, chosen) for guard in self.guards])
        for guard, own in zip(self.guards, left.guards, strict=True):
            if own.condition.verdict is False:
                raise UsageError(f"{guard.problem}: {guard.condition} does not hold at those sizes")
        if (rest := left._near(wanted)) is None:
            raise UsageError("no sizes were found at which the model's guards hold. Give them all.")
        return chosen | rest

    def trials(self) -> list[dict[Symbol, int]]:
        """The usual sizes, the ends of the ranges together and by turns, and primes."""
        symbols = symbols_in(tuple(self.inputs.values()))
        primes: dict[Symbol, int] = {}
        for symbol in symbols:
            primes[symbol] = _prime_near(symbol, set(primes.values()))
        wishes: list[Wish] = [
            lambda x: x.low,
            lambda x: primes[x],
            lambda x: x.high if symbols.index(x) % 2 else x.low,
            lambda x: x.low if symbols.index(x) % 2 else x.high,
            lambda x: x.high,
        ]
        found = [self.at({}), *(x for x in map(self._near, wishes) if x)]
        return [sizes for at, sizes in enumerate(found) if sizes not in found[:at]]

    def _near(self, wanted: Wish) -> dict[Symbol, int] | None:
        builder = Builder()
        for name, shape in self.inputs.items():
            builder.input(name, shape)
        for guard in self.guards:
            builder.add(guard)
        return sizes_near(builder.finish({}), wanted)

    def _declared(self, name: str, given: Sequence[int]) -> Shape:
        if name in self.inputs:
            return self.inputs[name]
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")  # as `Network.symbol` has it
        for spelling in stem, f"size_{stem}":
            if (size := self.dimensions.get(spelling)) is None:
                continue
            if len(given) != 1 or given[0] not in _values(size):
                raise UsageError(
                    f"{name} takes one size from {_span(size)}, not {', '.join(map(str, given))}"
                )
            return (size,)
        known = ", ".join(map(repr, [*self.inputs, *self.dimensions]))
        raise UsageError(f"{name!r} is no input and no dimension with a range. There are {known}.")


def first_accepting(plans: Sequence[Ranges], given: At) -> int:
    """Which of a library's alternatives a run would take. If none accepts, the last says why."""
    for at, ranges in enumerate(plans[:-1]):
        with suppress(UsageError):
            ranges.at(given)
            return at
    return len(plans) - 1


def _values(size: Size) -> range:
    _, step, _ = as_linear(size)
    return range(lowest(size), highest(size) + 1, step)


def _span(size: Size) -> str:
    values = _values(size)
    steps = f" in steps of {values.step}, written {size}" if values.step > 1 else ""
    return f"{values[0]} to {values[-1]}{steps}"


def _prime_near(symbol: Symbol, taken: set[int]) -> int:
    """No tile or vector divides it. Axes of unequal sizes also show if they are mixed up."""

    def suits(n: int) -> bool:
        return n > 2 and n not in taken and all(n % k for k in range(2, math.isqrt(n) + 1))

    upward, downward = range(symbol.usual + 1, symbol.high), range(symbol.usual, symbol.low, -1)
    return next(filter(suits, itertools.chain(upward, downward)), symbol.usual)
