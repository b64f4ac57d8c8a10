"""The sizes at which a graph with ranges is priced."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from layoutc.ir import Graph, Symbol
from layoutc.ir.binding import symbols_in
from layoutc.ir.sampling import sizes_near

# A size of the range, and its share. The ends are left out: they are rare, and unlike the rest.
_POINTS: tuple[tuple[Callable[[Symbol], int], float], ...] = (
    (lambda x: x.usual, 0.5),
    (lambda x: x.low + (x.usual - x.low + 3) // 4, 0.25),
    (lambda x: (x.usual + x.high) // 2, 0.25),
)


@dataclass(frozen=True)
class Sample:
    """A value for each symbol, and the weight of what kernels cost there."""

    values: tuple[tuple[Symbol, int], ...]
    weight: float

    def values_of(self, symbols: Iterable[Symbol]) -> dict[Symbol, int]:
        return {symbol: symbol.usual for symbol in symbols} | dict(self.values)


def samples_of(graph: Graph) -> list[Sample]:
    """The usual size first. A graph of fixed sizes has none."""
    if not symbols_in(graph):
        return []
    found = ((sizes_near(graph, wanted), share) for wanted, share in _POINTS)
    return [Sample(tuple((sizes or {}).items()), share) for sizes, share in found]
