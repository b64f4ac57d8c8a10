"""Making a body of nodes that read the values around them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from layoutc.building.network import Network
from layoutc.building.reading import read_sizes
from layoutc.ir import Builder, Constant, DType, Graph, Input, Node, Value, call
from layoutc.ir.control import by_position
from layoutc.ir.sizes import maximum, minimum
from layoutc.ops import Iota, Sizes
from layoutc.ops.sizes import sizes_of

# A body has its own copy of these, so that its weights are packed and its sizes known.
_COPIED = Constant | Iota | Sizes


@dataclass(frozen=True)
class OpenBody:
    """Nodes from `Network.nested`, and their results."""

    nodes: Sequence[Node]
    results: Sequence[Value]

    @property
    def captures(self) -> list[Value]:
        """The outer values that it has to be given."""
        return [value for value in self._outer() if not isinstance(value.node.op, _COPIED)]

    def closed(self, parameters: Sequence[Value]) -> Graph:
        """As a graph with an input for each of these: its own inputs, and its captures."""
        builder = Builder()
        new = {
            value: builder.input(name, value.shape, value.type.dtype)
            for name, value in by_position(parameters).items()
        }
        copied = [value.node for value in self._outer() if value not in new]
        for node in (*copied, *self._needed()):
            if not isinstance(node.op, Input):
                own = replace(node, inputs=tuple(new[value] for value in node.inputs))
                new.update(zip(node.outputs, builder.append(own).outputs, strict=True))
        return builder.finish(by_position(new[value] for value in self.results))

    def _needed(self) -> Sequence[Node]:
        return Graph(tuple(self.nodes), by_position(self.results)).pruned().nodes

    def _outer(self) -> list[Value]:
        own = set(self.nodes)
        read = (*(value for node in self._needed() for value in node.inputs), *self.results)
        return [value for value in dict.fromkeys(read) if value.node not in own]


def flag_of(net: Network, condition: Value, name: str) -> int:
    """A tensor of one boolean, as a size of 0 or 1."""
    net.expect(
        condition.type.size, "==", 1, f"a condition has one element, unlike {condition.type}"
    )
    return net.read_size(net.cast(condition, DType.bool_), name, 0, 1)


def count_of(net: Network, count: Value, name: str, most: int) -> int:
    """A tensor of one integer, as a size that is held between 0 and `most`."""
    net.expect(count.type.size, "==", 1, f"a count has one element, unlike {count.type}")
    if sizes := sizes_of(count):
        return minimum(maximum(sizes[0], 0), most)
    held = net.map(lambda x: call("min", call("max", call("i64", x), 0), most), count)
    (size,) = read_sizes(net, net.reshape(held, ()), name, 0, most)
    return size
