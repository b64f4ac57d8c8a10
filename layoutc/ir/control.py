"""Ops that hold graphs of their own, and walks that reach into those."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from layoutc.ir.graph import Graph, Node, Value
from layoutc.ir.op import Op
from layoutc.ir.sizes import Symbol
from layoutc.ir.types import Array

T = TypeVar("T")

# Runs a body on its arguments, and enters in the sizes those that the body defines.
BodyRunner = Callable[[Graph, Sequence[Array], dict[Symbol, int]], list[Array]]


@dataclass(frozen=True)
class Control(Op):
    """An op that runs bodies. A body's inputs and outputs are named by position: '0', '1', ...

    A body sees the sizes around it, but no values other than its inputs.
    """

    body_fields: ClassVar[tuple[str, ...]]

    is_kept = True

    @abstractmethod
    def drive(
        self, inputs: Sequence[Array], sizes: dict[Symbol, int], run_body: BodyRunner
    ) -> tuple[Array, ...]:
        """`run`, for an op whose sizes are not yet bound."""


def by_position(items: Iterable[T]) -> dict[str, T]:
    return {str(at): item for at, item in enumerate(items)}


def in_order(named: Mapping[str, T]) -> list[T]:
    return [named[str(at)] for at in range(len(named))]


def bodies_of(op: Op) -> dict[str, Graph]:
    """By the names of their fields."""
    return {name: getattr(op, name) for name in op.body_fields} if isinstance(op, Control) else {}


def all_nodes(graph: Graph) -> Iterator[Node]:
    """A graph's nodes, each followed by those of its bodies."""
    for node in graph.nodes:
        yield node
        for body in bodies_of(node.op).values():
            yield from all_nodes(body)


def defined_in(graph: Graph) -> set[Symbol]:
    """The symbols that get their values as a graph runs."""
    return {symbol for node in all_nodes(graph) for symbol in node.op.defines}


def with_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph with its nodes' own bodies changed, or the same one if there are none."""
    if not any(isinstance(node.op, Control) for node in graph.nodes):
        return graph
    new: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        bodies = {name: change(body) for name, body in bodies_of(node.op).items()}
        op = replace(node.op, **bodies) if bodies else node.op
        nodes.append(replace(node, op=op, inputs=tuple(new[value] for value in node.inputs)))
        new.update(zip(node.outputs, nodes[-1].outputs, strict=True))
    return Graph(tuple(nodes), {name: new[value] for name, value in graph.outputs.items()})


def everywhere(change: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Apply a pass to every body, the innermost first, and then to the graph."""
    return change(with_bodies(graph, lambda body: everywhere(change, body)))
