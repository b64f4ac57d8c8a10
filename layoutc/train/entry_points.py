"""The entry points of a training library, and the state that they share."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from layoutc.building.trainable import Parameter
from layoutc.codegen import BatchAxes, Bundle, Entry, Program, Variant
from layoutc.codegen.plan.arena import end_to_end
from layoutc.codegen.plan.node_order import Exchanges
from layoutc.insight.devices import DeviceReport
from layoutc.ir import DType, Graph, TensorType
from layoutc.placement.assignment import Assignment
from layoutc.placement.compiler import PlacedCompiler
from layoutc.placement.device_graphs import Move
from layoutc.placement.library import PlacedEntry
from layoutc.train.graphs import GradientSharing, StepGraphs
from layoutc.train.resources import Resources
from layoutc.train.rules import UpdateRule
from layoutc.train.storage import WeightStorage, as_stored, owner_of, slot_of, storage_orders

STEP, GRADIENTS, OVERFLOWS, UPDATE = "step", "gradients", "overflows", "update"
BUCKET_BYTES = 25 << 20  # of gradients that set off together, as in PyTorch's DDP

_FIXED = BatchAxes(why_fixed="it trains")


@dataclass(frozen=True)
class Nets:
    """The forward graphs for training and for each test, and the parameters that they share."""

    training: Graph
    tests: Sequence[Graph]
    parameters: dict[str, Parameter]


@dataclass(frozen=True)
class Bucket:
    """An entry point that runs a stretch of the backward pass, and the gradients that it ends."""

    entry: str
    gradients: Sequence[str]


class EntryPoints:
    """A training library as it is planned, which takes neither the weights' values nor a device.

    A step is one entry point, unless gradients are summed, scaled or shared before the update. If
    sharing them overlaps the backward pass, that is cut into `buckets`, whose inputs and results
    are state too.
    """

    def __init__(
        self,
        nets: Nets,
        rule: UpdateRule,
        resources: Resources,
        sharing: GradientSharing | None = None,
    ) -> None:
        self._compiler = compiler = resources.compiler
        self._assignment: Assignment | None = None
        self._moves: list[Move] = []
        self.buckets: list[Bucket] = []
        parameters, orders = nets.parameters, storage_orders(nets.training)
        shapes = {name: x.initial.shape for name, x in parameters.items()}
        self.storage = WeightStorage(shapes, orders)
        training, *tests = forwards = [as_stored(x, orders) for x in (nets.training, *nets.tests)]
        if isinstance(compiler, PlacedCompiler):
            partitioned = compiler.partitioned(forwards, parameters)
            (training, *tests), self._assignment = partitioned.graphs, partitioned.assignment
            self.storage = replace(self.storage, shardings=partitioned.stored)

        parts = {x.name: own for name, own in parameters.items() for x in self.storage.parts(name)}
        is_scaled = resources.precision == "fp16"
        steps = StepGraphs(training, parts, rule, sharing or GradientSharing(), is_scaled)
        self.learned = [x for x in nets.training.inputs if x in parameters and parameters[x].rate]
        self.history = [slot_of(slot, name) for slot in rule.slots for name in self.learned]
        self._graphs, self.gradients = _graphs_of_a_step(steps, is_shared=sharing is not None)
        self._graphs |= {f"test {at}": graph for at, graph in enumerate(tests)}

        stored = [x for name in (*parameters, *self.history) for x in self.storage.parts(name)]
        self._state = {x.name: TensorType.plain(DType.f32, x.shape) for x in stored}
        self._state |= self.gradients
        if isinstance(compiler, PlacedCompiler):
            self.library = self._placed(compiler, {x.name: x.device for x in stored}, rule)
        else:
            self.library = self._on_one_device(bool(sharing and sharing.overlaps))

    def report(self) -> DeviceReport:
        """Its traffic is that of one update."""
        return DeviceReport.of(self.library, self._assignment, self._moves)

    @property
    def ports(self) -> tuple[list[str], list[str]]:
        """What the buckets take, and what they give."""
        graph = self._graphs[GRADIENTS]
        inputs = [name for name in graph.inputs if name not in self._state]
        return inputs, [name for name in graph.outputs if name not in self._state]

    def _on_one_device(self, overlaps: bool) -> Variant:
        state, entries = dict(self._state), []
        if overlaps:
            tensors = {**self._graphs[GRADIENTS].inputs, **self._graphs[GRADIENTS].outputs}
            state |= {name: tensors[name].type for name in itertools.chain(*self.ports)}
        offsets = end_to_end({name: type.nbytes for name, type in state.items()})
        for name, graph in self._graphs.items():
            if overlaps and name == GRADIENTS:
                ends = [x for x in graph.outputs if x in self.gradients]
                program = self._compiler.program(graph, offsets, Exchanges(departures=ends))
                last_writes = {x: program.last_write(offsets[x]) for x in ends}
                entries += self._in_buckets(program, last_writes)
            else:
                own = {x: offsets[x] for x in self._state}
                entries.append(Entry(name, 1, self._compiler.program(graph, own)))
        return Variant(Bundle(entries, _FIXED, state=state), self._compiler.target.emitter)

    def _in_buckets(self, program: Program, last_writes: Mapping[str, int]) -> list[Entry]:
        entries: list[Entry] = []
        names, start = list[str](), 0
        for name in (order := sorted(last_writes, key=last_writes.__getitem__)):
            names.append(name)
            stop = len(program.steps) if name == order[-1] else last_writes[name] + 1
            is_full = sum(self.gradients[x].nbytes for x in names) >= BUCKET_BYTES
            if name == order[-1] or (is_full and start < stop < len(program.steps)):
                entry = f"{GRADIENTS} {len(entries)}"
                entries.append(Entry(entry, 1, program.between(start, stop)))
                self.buckets.append(Bucket(entry, names))
                names, start = [], stop
        return entries

    def _placed(
        self, compiler: PlacedCompiler, homes: Mapping[str, str], rule: UpdateRule
    ) -> Variant:
        state = defaultdict[str, dict[str, TensorType]](dict)
        for name, type in self._state.items():
            state[homes[owner_of(name)]][name] = type
        entries = [
            PlacedEntry(name, 1, compiler.placed_program(graph, state))
            for name, graph in self._graphs.items()
        ]
        runs = {STEP: 1, GRADIENTS: rule.iter_size, OVERFLOWS: 1, UPDATE: 1}
        self._moves = [move for x in entries for move in [*x.program.moves] * runs.get(x.name, 0)]
        return compiler.library(entries, _FIXED, state)


def _graphs_of_a_step(
    steps: StepGraphs, is_shared: bool
) -> tuple[dict[str, Graph], dict[str, TensorType]]:
    """By entry point, with the gradients that they hand on as state."""
    if steps.rule.iter_size == 1 and not (is_shared or steps.is_scaled):
        return {STEP: steps.fused()}, {}
    backward, gradients = steps.gradients()
    graphs = {GRADIENTS: backward, UPDATE: steps.updating(gradients)}
    if steps.is_scaled:
        graphs[OVERFLOWS] = steps.overflows(gradients)
    return graphs, gradients
