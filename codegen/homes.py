"""Which memory each value of a selected graph lies in."""

from dataclasses import dataclass, field
from typing import Any

from layoutc.codegen.routine import Launch
from layoutc.codegen.target import Target
from layoutc.ir import Graph, Node, Value
from layoutc.ops import Dimshuffle


@dataclass(frozen=True)
class Address:
    """An offset in "arena", "thread" or "fault" memory; or which "input" or "output"."""

    space: str
    offset: int


@dataclass
class Homes:
    """A view lies in the value that it is a view of, and a part in the whole that it joins."""

    launches: dict[Node, list[Launch]] = field(default_factory=dict)  # of the nodes that run
    callers: dict[Value, Address] = field(default_factory=dict)  # the buffers that they bring
    _within: dict[Value, tuple[Value, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, target: Target[Any]) -> "Homes":
        homes = cls()
        for node in (node for node in graph.nodes if node.inputs):
            if launches := target.lower(node).launches:
                homes.launches[node] = list(launches)
            else:
                homes._within[node.output] = homes.owner(node.inputs[0])
        homes._assign_callers(graph, target)
        for node in list(homes.launches):
            homes._join_in_place(node, target)
        return homes

    def owner(self, value: Value) -> tuple[Value, int]:
        """The value that has memory of its own, and the offset of this one in it."""
        path = []
        while value in self._within:
            path.append(value)
            value, _ = self._within[value]
        offset = 0
        for inner in reversed(path):  # shortened for the next time, since concats nest deeply
            offset += self._within[inner][1]
            self._within[inner] = value, offset
        return value, offset

    def _assign_callers(self, graph: Graph, target: Target[Any]) -> None:
        self.callers = {x: Address("input", at) for at, x in enumerate(graph.inputs.values())}
        for at, value in enumerate(graph.outputs.values()):
            owner, _ = self.owner(value)
            if not value.type.size:
                continue
            if owner in self.callers or owner.constant is not None:
                # Its memory is an input, a constant or an earlier output, so it has to be copied.
                algorithm = target.copy(value.type, value.type.layout).algorithm
                op = Dimshuffle(value.type.layout.order)
                copy = Node(op, (value,), (value.type,), value.node.sources, algorithm)
                self.launches[copy], owner = target.lower(copy).launches, copy.output
            self.callers[owner] = Address("output", at)

    def _join_in_place(self, node: Node, target: Target[Any]) -> None:
        """A part that is free to lie anywhere is computed in the whole, and needs no copy."""
        for at, (offset, copy) in target.lower(node).parts.items():
            part, whole = self.owner(node.inputs[at])[0], node.outputs[0]
            is_free = part not in self.callers and part.constant is None and part != whole
            if (
                is_free
                and whole not in self.callers
                and part.type.nbytes == node.input_types[at].nbytes
            ):
                self._within[part] = whole, offset
                self.launches[node].remove(copy)
        if not self.launches[node]:
            del self.launches[node]
