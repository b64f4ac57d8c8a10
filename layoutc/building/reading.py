"""Taking a tensor's elements as sizes: at compile time where they fold, and else at run time."""

import math
from collections.abc import Sequence

from layoutc.building.intervals import Interval
from layoutc.building.network import Network
from layoutc.building.tracing import number_of
from layoutc.errors import ModelError
from layoutc.ir import DType, Formula, Value, require
from layoutc.ir.sizes import highest, is_fixed, lowest
from layoutc.ops import Elementwise
from layoutc.ops.sizes import sizes_of


class Unbounded(ModelError):
    """A size is computed from `sources`, and nothing says how large it can be."""

    def __init__(self, sources: Sequence[Value]) -> None:
        super().__init__("a size that depends on data has no bound")
        self.sources = sources


def known_sizes(net: Network, value: Value) -> list[int | None]:
    """Each element as a size, or None where it is known only to a kernel."""
    if (known := sizes_of(value)) is not None:
        return list(known)
    return list(map(number_of, _elements(net, net.cast(value, DType.i64))))


def known_numbers(net: Network, value: Value) -> list[float | None]:
    """Each element, or None where it is not the same in every run."""
    numbers = map(number_of, _elements(net, value))
    return [number if is_fixed(number) else None for number in numbers]


def read_sizes(
    net: Network, value: Value, name: str, low: int | None = None, high: int | None = None
) -> list[int]:
    """`low` and `high` are what the reader can take. They bound the sizes that depend on data."""
    elements = _elements(net, net.cast(value, DType.i64))
    limits = -math.inf if low is None else lowest(low), math.inf if high is None else highest(high)
    return [_read(net, element, name, limits) for element in elements]


def _elements(net: Network, value: Value) -> list[Formula]:
    require(is_fixed(*value.shape), f"the length of {value.type} must be known at compile time")
    require(value.type.size <= 1 << 16, f"{value.type} is too long for a list of sizes")
    return net.tracer.elements(value)


def _read(net: Network, element: Formula, name: str, limits: Interval) -> int:
    size: int | None = net.counts.get(element, number_of(element))
    if size is not None:
        return size
    formula, leaves = net.tracer.renumbered(element)
    low, high = net.tracer.interval(element, net.bounds)
    low, high = max(low, limits[0]), min(high, limits[1])
    if not math.isfinite(high - low):
        raise Unbounded([value for value, _ in leaves])
    require(low <= high, f"its {name} can never be from {limits[0]} to {limits[1]}")
    operands = [net.take(net.reshape(x, (x.type.size,)), 0, at) for x, at in leaves]
    count = net.add(Elementwise(formula), *operands or [net.sizes([0], ())])
    net.counts[element] = net.read_size(count, name, int(low), int(high))
    return net.counts[element]
