"""From a model to one library that runs on the CPU and GPUs together."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from layoutc.batching import Batching, digest
from layoutc.codegen import BatchAxes, Precision, Program, Target, Variant, target_named
from layoutc.codegen.plan.node_order import Exchanges
from layoutc.compiler import Compiler
from layoutc.data.devices import CPU
from layoutc.data.layer_split import LayerSplit
from layoutc.errors import ModelError, UsageError
from layoutc.frontends.model_graph import ModelGraph
from layoutc.ir import Graph, Node
from layoutc.ir.binding import symbols_in
from layoutc.ir.control import Control
from layoutc.passes import STANDARD
from layoutc.passes.pipeline import choices_under, kernels_of
from layoutc.placement.assignment import Assignment, is_heavy
from layoutc.placement.choosing import chosen_splits
from layoutc.placement.costs import CostModel
from layoutc.placement.library import PlacedEntry, placed_library
from layoutc.placement.partition import Partitioner
from layoutc.placement.request import PlacementRequest
from layoutc.placement.schedule import PlacedProgram, State
from layoutc.placement.sharding import Sharding


@dataclass(frozen=True)
class Partitioned:
    """Graphs with a node for each shard, how the first came to be so, and how state is stored."""

    graphs: Sequence[Graph]
    assignment: Assignment
    stored: Mapping[str, Sharding]


@dataclass(frozen=True, kw_only=True)
class PlacedCompiler(Compiler):
    """Its `target` is that of the GPUs. `own_splits` are those that the model gives its layers."""

    cpu: Target
    request: PlacementRequest = field(default_factory=PlacementRequest)
    own_splits: Mapping[str, LayerSplit] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cpu.kernels.adopt(kernels_of(self.pipeline))
        if self.keep_cache:
            raise UsageError("a kept cache lies on one device, so its layers cannot be placed")

    @property
    def name(self) -> str:
        return f"{self.cpu.machine.name}+{self.target.machine.name}"

    def variants(self, graph: Graph, batch: Sequence[int]) -> list[Variant]:
        def entry(size: int, sized: Graph) -> PlacedEntry:
            (partitioned,) = self.for_inference(graph, sized).graphs
            return PlacedEntry("run", size, self.placed_program(partitioned, {}))

        entries, axes = Batching.of(graph, batch).compiled(entry)
        library = self.library(entries, axes, {})
        return [replace(library, bundle=replace(library.bundle, digest=digest(graph)))]

    def for_inference(self, model: Graph, sized: Graph) -> Partitioned:
        """The passes see the whole graph first, so a layer that is fused runs with its host."""
        own = model.proportions.by_layer() if isinstance(model, ModelGraph) else {}
        _require_fixed(sized)
        *_, (_, optimised) = self.stages(sized, self.pipeline)
        return replace(self, own_splits=own).partitioned([optimised], layers=_layers_of([sized]))

    def partitioned(
        self, graphs: Sequence[Graph], state: Collection[str] = (), layers: Collection[str] = ()
    ) -> Partitioned:
        """The first graph decides what is left to choice."""
        layers = layers or _layers_of(graphs)
        for pin in choices_under(self.pipeline, self.choices).pins:
            if pin.layer not in layers:
                raise UsageError(f"there is no layer {pin.layer!r} to pin")
        pinned, chosen = self.request.splits(layers, self.own_splits), {}
        if self.request.devices:
            self.progress("Placing layers", 0, 1)
            model = CostModel(self.cpu, self.target, state)
            chosen = chosen_splits(
                graphs[0], partial(_split_of, pinned, {}), self.request.devices, model
            )
        stored: dict[str, Sharding] = {}
        assignments = [Assignment(x, partial(_split_of, pinned, chosen), state) for x in graphs]
        results = [
            Partitioner(assignment.placements, state, stored).partitioned(graph)
            for graph, assignment in zip(graphs, assignments, strict=True)
        ]
        return Partitioned(results, assignments[0], stored)

    def placed_program(self, partitioned: Graph, state: Mapping[str, State]) -> PlacedProgram:
        def planned(
            device: str, graph: Graph, offsets: Mapping[str, int], exchanges: Exchanges
        ) -> Program:
            return self.on_device(device, graph).program(graph, offsets, exchanges)

        return PlacedProgram.of(partitioned, state, planned)

    def library(
        self, entries: Sequence[PlacedEntry], axes: BatchAxes, state: Mapping[str, State]
    ) -> Variant:
        return placed_library(entries, axes, state, self.cpu, self.target)

    def on_device(self, device: str, graph: Graph) -> Compiler:
        """For one device's graph, with the pins of the layers that it has."""
        pipeline, layers = STANDARD.with_kernels(*kernels_of(self.pipeline)), _layers_of([graph])
        for pin in choices_under(self.pipeline, self.choices).pins:
            if pin.layer in layers:
                pipeline = pipeline.pinning(pin.layer, layout=pin.layout, algorithm=pin.algorithm)
        target, dump = self.cpu if device == CPU else self.target, self.dump
        dump = dump and dump / device.replace(":", "-")
        return Compiler(target, self.choices, pipeline, self.tune, dump, self.progress)


def compiler_for(
    target: str,
    precision: Precision = "fp32",
    device: int = 0,
    request: PlacementRequest | None = None,
) -> Compiler:
    """A request, or a target such as cpu+cuda, gives one that places layers."""
    if both := re.fullmatch(r"(cpu.*)\+(cuda.*)", target):
        cpu, gpu = both.groups()
    elif request:
        cpu, gpu = ("cpu", target) if target.startswith("cuda") else (target, "cuda")
    else:
        return Compiler(target_named(target, precision, device))
    if (host := target_named(cpu)).variants:
        raise UsageError("a library that places its layers is for one kind of CPU")
    chosen = target_named(gpu, precision, device)
    if host.machine.architecture != chosen.machine.architecture:
        raise UsageError(f"a library for CUDA is for this machine's architecture, and {cpu} is not")
    return PlacedCompiler(chosen, cpu=host, request=request or PlacementRequest())


def _split_of(
    pinned: Mapping[str, LayerSplit], chosen: Mapping[str, LayerSplit], node: Node
) -> LayerSplit | None:
    for splits in (pinned, chosen) if is_heavy(node) else (pinned,):
        if layer := next((name for name in node.sources if name in splits), None):
            return splits[layer]
    return None


def _layers_of(graphs: Sequence[Graph]) -> list[str]:
    return list(dict.fromkeys(x for graph in graphs for node in graph.nodes for x in node.sources))


def _require_fixed(graph: Graph) -> None:
    for node in graph.nodes:
        is_control = isinstance(node.op, Control)
        if is_control or symbols_in(node):
            what = "a branch or a loop" if is_control else "run-time sizes or random numbers"
            raise ModelError(
                f"layers cannot be placed in a model with {what}, as at {node}. Compile it for one "
                "target, or give it fixed sizes with --shape."
            )
