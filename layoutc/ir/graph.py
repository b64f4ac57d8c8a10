"""Nodes, the values that join them, and graphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from layoutc.ir.op import Constant, Guard, Input, Op
from layoutc.ir.types import Array, Shape, TensorType


@dataclass(frozen=True)
class Algorithm:
    """Which of a target's kernels computes a node, and the parameters of its schedule."""

    name: str
    parameters: tuple[tuple[str, int], ...] = ()

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.parameters)})"


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One application of an op. `sources` names the model's layers that it came from."""

    op: Op
    inputs: tuple[Value, ...]
    types: tuple[TensorType, ...]
    sources: tuple[str, ...] = ()
    algorithm: Algorithm | None = None

    def __repr__(self) -> str:
        origin = f" from {', '.join(map(repr, self.sources))}" if self.sources else ""
        return f"<{self.op.mnemonic}{origin}>"

    @property
    def needs_kernel(self) -> bool:
        return not isinstance(self.op, Input | Constant | Guard)

    @property
    def input_types(self) -> tuple[TensorType, ...]:
        return tuple(value.type for value in self.inputs)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(Value(self, index) for index in range(len(self.types)))

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only


@dataclass(frozen=True)
class Value:
    """One result of a node."""

    node: Node
    index: int = 0

    @property
    def type(self) -> TensorType:
        return self.node.types[self.index]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def constant(self) -> Array | None:
        """The value itself, if it is known at compile time."""
        return self.node.op.array if isinstance(self.node.op, Constant) else None


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run, and the named results."""

    nodes: tuple[Node, ...]
    outputs: Mapping[str, Value]

    @cached_property
    def inputs(self) -> Mapping[str, Value]:
        return {node.op.name: node.output for node in self.nodes if isinstance(node.op, Input)}

    @cached_property
    def readers(self) -> Mapping[Value, list[Node]]:
        """The distinct nodes that read each value."""
        readers: dict[Value, list[Node]] = {v: [] for node in self.nodes for v in node.outputs}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                readers[value].append(node)
        return readers

    def pruned(self) -> Graph:
        """Without the nodes that no output needs. Inputs stay, and what checks or sets sizes."""
        needed = {value.node for value in self.outputs.values()}
        needed.update(node for node in self.nodes if node.op.is_kept)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(value.node for value in node.inputs)
        return Graph(tuple(node for node in self.nodes if node in needed), self.outputs)


def inputs_needed_for(values: Iterable[Value]) -> dict[str, Value]:
    """The graph's inputs that they are computed from, by name."""
    seen = {value.node for value in values}
    pending = list(seen)
    while pending:
        producers = {input.node for input in pending.pop().inputs} - seen
        seen |= producers
        pending += producers
    inputs = {node.op.name: node.output for node in seen if isinstance(node.op, Input)}
    return {name: value for name, value in inputs.items() if name}  # a loop's have no names
