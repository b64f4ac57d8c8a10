"""Which memory each value of a selected graph lies in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.in_place_updates import Updates
from layoutc.codegen.target import Target
from layoutc.ir import Graph, Node, Value
from layoutc.ops import Dimshuffle


@dataclass(frozen=True)
class Address:
    """An offset in "arena", "state", "thread" or "fault" memory; or which "input" or "output"."""

    space: str
    offset: int


@dataclass
class Homes:
    """A view lies in the value that it is a view of, and a part in the whole that it joins."""

    launches: dict[Node, list[Launch]] = field(default_factory=dict)  # of the nodes that run
    callers: dict[Value, Address] = field(default_factory=dict)  # what they bring, and state
    _within: dict[Value, tuple[Value, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, target: Target[Any], state: Mapping[str, int]) -> "Homes":
        homes = cls()
        for node in (node for node in graph.nodes if node.inputs):
            if launches := target.lower(node).launches:
                homes.launches[node] = list(launches)
            else:
                homes._within[node.output] = homes.owner(node.inputs[0])
        homes._assign_callers(graph, target, state)
        homes._assign_state(graph, target, state)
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

    def _assign_callers(self, graph: Graph, target: Target[Any], state: Mapping[str, int]) -> None:
        inputs, outputs = (
            [v for k, v in x.items() if k not in state] for x in (graph.inputs, graph.outputs)
        )
        self.callers = {
            x: Address("state", state[k]) for k, x in graph.inputs.items() if k in state
        }
        self.callers |= {value: Address("input", at) for at, value in enumerate(inputs)}
        for at, value in enumerate(outputs):
            if value.type.size:
                self.callers[self._free_owner(value, target)] = Address("output", at)

    def _assign_state(self, graph: Graph, target: Target[Any], state: Mapping[str, int]) -> None:
        """A new value is computed over the old one, or else copied there at the end."""
        new = {
            k: self._free_owner(value, target) for k, value in graph.outputs.items() if k in state
        }
        updates, late = Updates(list(self.launches), lambda x: self.owner(x)[0]), {}
        for name, owner in new.items():
            old = graph.inputs.get(name)
            is_alone = list(new.values()).count(owner) == 1
            if is_alone and (old is None or updates.put_in_place(old, owner)):
                self.callers[owner] = Address("state", state[name])
            else:
                late[name] = owner
        self.launches = {node: self.launches[node] for node in updates.order}
        for name, owner in late.items():
            self.callers[self._copied(owner, target)] = Address("state", state[name])

    def _free_owner(self, value: Value, target: Target[Any]) -> Value:
        """If its memory is an input, a constant or an earlier output, it has to be copied."""
        owner, _ = self.owner(value)
        is_taken = owner in self.callers or owner.constant is not None
        return self._copied(value, target) if is_taken else owner

    def _copied(self, value: Value, target: Target[Any]) -> Value:
        algorithm = target.copy(value.type, value.type.layout).algorithm
        op = Dimshuffle(tuple(range(value.type.rank)))
        copy = Node(op, (value,), (value.type,), value.node.sources, algorithm)
        self.launches[copy] = target.lower(copy).launches
        return copy.output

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
