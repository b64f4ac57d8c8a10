"""Cutting a partitioned graph into one for each device, and the copies between them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from layoutc.codegen.plan.node_order import Exchanges
from layoutc.data.devices import CPU
from layoutc.ir import Builder, Graph, Input, Node, Value
from layoutc.ops import Reshape, Slice, Transfer
from layoutc.placement.partition import CALLER


@dataclass(frozen=True)
class Endpoint:
    """Where a copy starts or ends: `offset` bytes into an input or output of a device's graph."""

    device: str
    name: str
    offset: int = 0


@dataclass(frozen=True)
class Move:
    """One copy of a run. `layers` are those that it brings the tensor to, or else from."""

    source: Endpoint
    target: Endpoint
    nbytes: int
    layers: tuple[str, ...]


class DeviceGraphs:
    """A node runs where its largest input is. `homes` has the device of each piece of state.

    What follows from constants and the caller's inputs alone is computed wherever it is needed.
    """

    def __init__(self, graph: Graph, homes: Mapping[str, str]) -> None:
        self.moves: list[Move] = []
        self._homes = homes
        self._builders = defaultdict[str, Builder](Builder)
        self._outputs = defaultdict[str, dict[str, Value]](dict)
        self._devices: dict[Node, str] = {}
        self._local: dict[tuple[str, Value], Value] = {}
        self._sent: dict[Value, Endpoint] = {}
        self._stages: dict[Node, int] = {}  # the most copies on any path to a node
        self._arrivals = defaultdict[str, dict[str, int]](dict)

        for node in graph.nodes:
            if device := self._device_for(node):
                self._devices[node] = device
                self._stages[node] = max((self._stage(device, x) for x in node.inputs), default=0)
                self._build(device, node)
        for name, value in graph.outputs.items():
            layers = value.node.sources
            if home := homes.get(name):
                self._outputs[home][name] = self._on(home, value, layers)
            elif value.type.size:
                self._move(self._departure(value), Endpoint(CALLER, name), value, layers)
        self.graphs = {
            device: builder.finish(self._outputs[device]).pruned()
            for device, builder in self._builders.items()
        }

    def exchanges(self, device: str) -> Exchanges:
        sent = sorted(self._sent, key=lambda value: self._stages.get(value.node, 0))
        own = [self._sent[value].name for value in sent if self._sent[value].device == device]
        return Exchanges(self._arrivals[device], own)

    def _device_for(self, node: Node) -> str | None:
        if isinstance(node.op, Transfer):
            return node.op.target
        if isinstance(node.op, Input):
            return self._homes.get(node.op.name)
        placed = [value for value in node.inputs if value.node in self._devices]
        return self._devices[max(placed, key=lambda x: x.type.size).node] if placed else None

    def _stage(self, device: str, value: Value) -> int:
        """At which it is on this device."""
        return self._stages.get(value.node, 0) + (self._devices.get(value.node, device) != device)

    def _build(self, device: str, node: Node) -> None:
        results = inputs = [self._on(device, value, node.sources) for value in node.inputs]
        if not isinstance(node.op, Transfer):
            self._builders[device].sources = node.sources
            results = list(self._builders[device].node(node.op, inputs).outputs)
        self._local.update(zip(((device, x) for x in node.outputs), results, strict=True))

    def _on(self, device: str, value: Value, layers: tuple[str, ...]) -> Value:
        if (device, value) in self._local:
            return self._local[device, value]
        if not value.type.size:
            return self._builders[device].constant(np.zeros(value.shape, value.type.dtype.numpy))
        source = self._stored_at(value)
        if not source and value.node not in self._devices:
            self._build(device, value.node)
            return self._local[device, value]
        name = f"arrival {len(self.moves)}"
        self._move(source or self._departure(value), Endpoint(device, name), value, layers)
        self._arrivals[device][name] = self._stage(device, value)
        self._local[device, value] = self._builders[device].input(
            name, value.shape, value.type.dtype
        )
        return self._local[device, value]

    def _stored_at(self, value: Value) -> Endpoint | None:
        """If it is a stretch of state or of the caller's input, which is copied from there."""
        offset = 0
        while (own := _offset_of_view(value.node)) is not None:
            offset, (value,) = offset + own, value.node.inputs
        if not isinstance(op := value.node.op, Input):
            return None
        return Endpoint(self._homes.get(op.name, CALLER), op.name, offset)

    def _departure(self, value: Value) -> Endpoint:
        if value not in self._sent:
            device = self._devices.get(value.node, CPU)
            local = self._on(device, value, value.node.sources)
            self._sent[value] = Endpoint(device, name := f"departure {len(self._sent)}")
            self._outputs[device][name] = local
        return self._sent[value]

    def _move(
        self, source: Endpoint, target: Endpoint, value: Value, layers: tuple[str, ...]
    ) -> None:
        self.moves.append(Move(source, target, value.type.nbytes, layers or value.node.sources))


def _offset_of_view(node: Node) -> int | None:
    """In bytes, if the result is consecutive elements of the input."""
    if isinstance(node.op, Reshape):
        return 0
    if not isinstance(op := node.op, Slice) or set(op.steps) != {1}:
        return None
    (whole,) = node.input_types
    axis = next((at for at, size in enumerate(op.shape) if size > 1), whole.rank)
    if op.shape[axis + 1 :] != whole.shape[axis + 1 :]:
        return None
    first = sum(start * math.prod(whole.shape[at + 1 :]) for at, start in enumerate(op.starts))
    return first * int(whole.dtype.numpy.itemsize)
