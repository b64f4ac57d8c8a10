"""Where a library's layers run, what it copies between devices, and what memory each needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from layoutc.batching import Batching
from layoutc.codegen import BatchAxes, Bundle, Variant
from layoutc.codegen.emit.placed import PlacedEmitter
from layoutc.data.devices import CPU
from layoutc.insight.explanation import Explanation, explain_as_it_is
from layoutc.ir import Graph, Value
from layoutc.placement.assignment import Assignment
from layoutc.placement.compiler import PlacedCompiler
from layoutc.placement.device_graphs import Move
from layoutc.placement.library import PlacedEntry
from layoutc.placement.partition import CALLER


@dataclass(frozen=True)
class PlacedLayer:
    """The split that a layer is under, and the shape of the result that each device computes."""

    layers: list[str]
    split: str
    shards: list[tuple[str, tuple[int, ...]]]


@dataclass(frozen=True)
class Traffic:
    """The copies of one run from a device to another, for the same layers."""

    source: str
    target: str
    layers: list[str]
    nbytes: int


@dataclass(frozen=True)
class DeviceMemory:
    """In bytes. State is what training changes; buffers hold what is copied in and out."""

    constants: int
    state: int
    arena: int
    buffers: int
    total: int

    @classmethod
    def of(cls, bundle: Bundle, kept_bytes: int) -> "DeviceMemory":
        read = {x for _, step in bundle.steps for x in step.arguments if isinstance(x, Value)}
        buffers = bundle.staging_bytes + bundle.state_bytes - kept_bytes
        parts = sum(x.type.nbytes for x in read), kept_bytes, bundle.arena_bytes, buffers
        return cls(*parts, sum(parts))


@dataclass(frozen=True)
class DeviceReport:
    """What `explain` reports of a model that is placed, or that trains."""

    target: str
    layers: list[PlacedLayer]
    traffic: list[Traffic]
    moved_bytes: int  # to, from and between GPUs
    memory: dict[str, DeviceMemory]
    kernels: dict[str, Explanation] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        library: Variant,
        assignment: Assignment | None = None,
        moves: Iterable[Move] = (),
        kernels: Mapping[str, Explanation] | None = None,
    ) -> "DeviceReport":
        traffic, layers = _traffic(moves), _layers(assignment) if assignment else []
        moved_bytes, name = sum(x.nbytes for x in traffic), library.emitter.machine.name
        return cls(name, layers, traffic, moved_bytes, _memory(library), dict(kernels or {}))


def explain_placed(graph: Graph, compiler: PlacedCompiler) -> DeviceReport:
    def report(size: int, sized: Graph) -> DeviceReport:
        partitioned = compiler.for_inference(graph, sized)
        program = compiler.placed_program(partitioned.graphs[0], {})
        library = compiler.library([PlacedEntry("run", size, program)], BatchAxes(), {})
        kernels = {
            device: explain_as_it_is(
                x.graph, compiler.on_device(device, x.graph), x.offsets, x.exchanges
            )
            for device, x in program.devices.items()
        }
        return DeviceReport.of(library, partitioned.assignment, program.moves, kernels)

    (explained,), _ = Batching.of(graph).compiled(report)
    return explained


def _layers(assignment: Assignment) -> list[PlacedLayer]:
    """A layer of several nodes is shown by the one that reads most."""
    nodes = defaultdict(list)
    for node in assignment.placements:
        nodes[node.sources].append(node)
    layers = []
    for sources, own in nodes.items():
        node = max(own, key=lambda x: sum(type.size for type in x.input_types))
        placement, shape = assignment.placements[node], node.types[0].shape
        shards = [
            (x.device, placement.sharding.shape_of(x, shape)) for x in placement.sharding.shards
        ]
        layers.append(PlacedLayer(list(sources), str(placement.split), shards))
    return layers


def _traffic(moves: Iterable[Move]) -> list[Traffic]:
    totals = defaultdict[tuple[str, str, tuple[str, ...]], int](int)
    for move in moves:
        if not {move.source.device, move.target.device} <= {CPU, CALLER}:
            totals[move.source.device, move.target.device, move.layers] += move.nbytes
    return [
        Traffic(source, target, list(layers), n) for (source, target, layers), n in totals.items()
    ]


def _memory(library: Variant) -> dict[str, DeviceMemory]:
    if not isinstance(emitter := library.emitter, PlacedEmitter):
        return {emitter.runtime: DeviceMemory.of(library.bundle, library.bundle.state_bytes)}
    return {
        CPU if part.gpu is None else f"cuda:{part.gpu}": DeviceMemory.of(
            part.bundle, part.kept_bytes
        )
        for part in emitter.parts
    }
