"""Building a graph node by node."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from layoutc.ir.graph import Graph, Node, Value
from layoutc.ir.op import Constant, Input, Op
from layoutc.ir.types import DType, Shape


class Builder:
    """Checks each node's types as it is added, and stamps it with the current `sources`."""

    def __init__(self) -> None:
        self.sources: tuple[str, ...] = ()
        self._nodes: list[Node] = []

    def append(self, node: Node) -> Node:
        self._nodes.append(node)
        return node

    def node(self, op: Op, inputs: Sequence[Value]) -> Node:
        types = op.infer([value.type for value in inputs])
        return self.append(Node(op, tuple(inputs), types, self.sources))

    def add(self, op: Op, *inputs: Value) -> Value:
        """Add an op that has one result."""
        return self.node(op, inputs).output

    def input(self, name: str, shape: Shape, dtype: DType = DType.f32) -> Value:
        return self.add(Input(name, dtype, shape))

    def constant(self, array: ArrayLike, dtype: DType | None = None) -> Value:
        return self.add(Constant(np.asarray(array, dtype.numpy if dtype else None)))

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        return Graph(tuple(self._nodes), dict(outputs))
