"""Sizes within a graph's ranges at which its guards hold."""

from collections.abc import Callable, Iterator, Sequence

from layoutc.ir.binding import bound, symbols_in
from layoutc.ir.graph import Graph
from layoutc.ir.guards import Condition
from layoutc.ir.op import Guard
from layoutc.ir.sizes import Symbol

_MOST_TRIES = 50_000


def sizes_near(graph: Graph, wanted: Callable[[Symbol], int]) -> dict[Symbol, int] | None:
    """A value for each symbol, as near the wanted one as the guards allow. The first come first."""
    symbols = symbols_in(graph)
    due: dict[Symbol, list[Condition]] = {symbol: [] for symbol in symbols}
    for node in graph.nodes:
        if isinstance(node.op, Guard) and (own := symbols_in(node.op)):
            due[max(own, key=symbols.index)].append(node.op.condition)
    values: dict[Symbol, int] = {}
    tries = iter(range(_MOST_TRIES))

    def assign(rest: Sequence[Symbol]) -> bool:
        if not rest:
            return True
        symbol, *later = rest
        for value, _ in zip(_outward(symbol, wanted(symbol)), tries, strict=False):
            values[symbol] = value
            if all(bound(x, values).verdict for x in due[symbol]) and assign(later):
                return True
        return False

    return values if assign(symbols) else None


def usual_sizes(graph: Graph) -> dict[Symbol, int] | None:
    return sizes_near(graph, lambda symbol: symbol.usual)


def _outward(symbol: Symbol, start: int) -> Iterator[int]:
    start = min(max(start, symbol.low), symbol.high)
    yield start
    for distance in range(1, max(start - symbol.low, symbol.high - start) + 1):
        yield from (
            x for x in (start + distance, start - distance) if symbol.low <= x <= symbol.high
        )
