"""Giving a graph's symbols values."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from layoutc.ir.graph import Graph, Node, Value
from layoutc.ir.op import Constant
from layoutc.ir.sizes import Size, Symbol, highest, lowest, substituted
from layoutc.ir.types import Shape, require

T = TypeVar("T")

Binding = Mapping[Symbol, int]


def bound(item: T, values: Binding) -> T:
    """An op, a type, a formula or a subgraph, with other sizes for some symbols."""
    result: Any = item
    if isinstance(item, Size):
        result = substituted(item, values)
    elif isinstance(item, Graph):
        result = _bound_graph(item, values)
    elif isinstance(item, tuple):
        result = tuple(bound(x, values) for x in item)
    elif is_dataclass(item) and not isinstance(item, type | Constant):
        result = replace(
            item, **{x.name: bound(getattr(item, x.name), values) for x in fields(item)}
        )
    return result  # type: ignore[no-any-return]


def symbols_in(item: object) -> tuple[Symbol, ...]:
    """Those that a graph, a node, an op or a type mentions, in order."""
    return tuple(dict.fromkeys(_mentions(item)))


def solved(shapes: Mapping[str, Shape], declared: Mapping[str, Shape]) -> dict[Symbol, int]:
    """The values that give inputs these shapes. A declared size is linear in one symbol."""
    values: dict[Symbol, int] = {}
    for name, sizes in declared.items():
        shape = shapes[name]
        problem = f"input {name!r} has shape {shape}, not {sizes}"
        require(len(shape) == len(sizes), problem)
        for given, size in zip(shape, sizes, strict=True):
            if isinstance(size, Size):
                symbol, step, offset = as_linear(size)
                values.setdefault(symbol, (given - offset) // step)
                limits = f", where {size} is from {lowest(size)} to {highest(size)}"
                require(lowest(size) <= given <= highest(size), problem + limits)
            require(substituted(size, values) == given, problem)
    return values


def as_linear(size: Size) -> tuple[Symbol, int, int]:
    """The symbol, step and offset of an input's dimension."""
    symbol, offset = size.symbols[0], size.terms.get((), 0)
    step = size.terms.get((symbol,), 0)
    require(step > 0 and size == step * symbol.size + offset, f"an input cannot be {size} long")
    return symbol, step, offset


def _bound_graph(graph: Graph, values: Binding) -> Graph:
    new: dict[Node, Node] = {}

    def moved(value: Value) -> Value:
        return Value(new[value.node], value.index)

    for node in graph.nodes:
        op, types = bound((node.op, node.types), values)
        new[node] = replace(node, op=op, types=types, inputs=tuple(map(moved, node.inputs)))
    return Graph(tuple(new.values()), {name: moved(x) for name, x in graph.outputs.items()})


def _mentions(item: object) -> Iterator[Symbol]:
    if isinstance(item, Symbol):
        yield item
    elif isinstance(item, Size):
        yield from item.symbols
    elif isinstance(item, Graph):
        yield from _mentions(item.nodes)
    elif isinstance(item, Node):
        yield from _mentions((item.op, tuple(x.shape for x in (*item.input_types, *item.types))))
    elif isinstance(item, tuple):
        for part in item:
            if not isinstance(part, int):
                yield from _mentions(part)
    elif is_dataclass(item):
        yield from _mentions(tuple(getattr(item, x.name) for x in fields(item)))
