"""How weights lie in a training library's state: in which order of axes, and on which devices."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from layoutc.building.trainable import WEIGHTS
from layoutc.data.devices import CPU
from layoutc.ir import Axes, Builder, Graph, Input, Shape, Value
from layoutc.ops import Conv, Dimshuffle, Gather, MatMul
from layoutc.ops.axes import invert, permute
from layoutc.placement.partition import part_names
from layoutc.placement.sharding import Sharding


def slot_of(slot: str, name: str) -> str:
    """The name of what goes with a weight, such as its momentum."""
    return f"{slot}/{name.removeprefix(WEIGHTS)}"


def owner_of(name: str) -> str:
    return WEIGHTS + name.partition("/")[2]


@dataclass(frozen=True)
class StoredPart:
    """The piece of state that holds `array[index]`, once the array's axes are in their order."""

    name: str
    device: str
    index: tuple[slice, ...]
    shape: Shape


@dataclass(frozen=True)
class WeightStorage:
    """By the names of weights. What goes with a weight is stored as that is."""

    shapes: Mapping[str, Shape]
    orders: Mapping[str, Axes]
    shardings: Mapping[str, Sharding] = field(default_factory=dict)

    def order(self, name: str) -> Axes:
        return self.orders.get(owner := owner_of(name), tuple(range(len(self.shapes[owner]))))

    def shape(self, name: str) -> Shape:
        return permute(self.shapes[owner_of(name)], self.order(name))

    def parts(self, name: str) -> Iterator[StoredPart]:
        sharding, shape = self.shardings.get(owner_of(name), Sharding.whole(CPU)), self.shape(name)
        for own, shard in zip(part_names(name, sharding), sharding.shards, strict=True):
            yield StoredPart(
                own,
                shard.device,
                shard.index(shape, sharding.axis),
                sharding.shape_of(shard, shape),
            )


def storage_orders(graph: Graph) -> dict[str, Axes]:
    """Weights lie with their outputs innermost, as kernels read them and write their gradients.

    A table lies by rows.
    """
    orders = {}
    for name, value in graph.inputs.items():
        for reader in graph.readers[value] if name.startswith(WEIGHTS) else ():
            if isinstance(reader.op, Conv) and reader.inputs[1] == value:
                orders[name] = (*range(1, value.type.rank), 0)
            elif isinstance(reader.op, Dimshuffle) and any(
                isinstance(x.op, MatMul | Gather) for x in graph.readers[reader.output]
            ):
                orders[name] = reader.op.perm
    return orders


def as_stored(graph: Graph, orders: Mapping[str, Axes]) -> Graph:
    """The graph that takes its weights with their axes in these orders."""
    builder, new = Builder(), dict[Value, Value]()
    stored: dict[tuple[Dimshuffle, tuple[Value, ...]], Value] = {}  # by the op that gives it
    for node in graph.nodes:
        builder.sources, op = node.sources, node.op
        if isinstance(op, Input) and (order := orders.get(op.name)):
            own = builder.input(op.name, permute(op.shape, order), op.dtype)
            new[node.output] = builder.add(Dimshuffle(invert(order)), own)
            stored[Dimshuffle(order), node.outputs] = own
        elif isinstance(op, Dimshuffle) and (op, node.inputs) in stored:
            new[node.output] = stored[op, node.inputs]
        else:
            results = builder.node(op, [new[value] for value in node.inputs]).outputs
            new.update(zip(node.outputs, results, strict=True))
    return builder.finish({name: new[value] for name, value in graph.outputs.items()})
