"""What each device does in a run, in order: stretches of its program, copies, and waits."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from layoutc.codegen import Program
from layoutc.codegen.plan.arena import aligned, end_to_end
from layoutc.codegen.plan.node_order import Exchanges
from layoutc.ir import Graph, TensorType, require
from layoutc.placement.device_graphs import DeviceGraphs, Move
from layoutc.placement.partition import CALLER

State = Mapping[str, TensorType]
# From a device, its graph, the offsets of its state and its exchanges, to its program.
Planner = Callable[[str, Graph, Mapping[str, int], Exchanges], Program]


@dataclass(frozen=True)
class Arrival:
    """A wait for the copy that another device makes."""

    move: Move


Action = Program | Move | Arrival


@dataclass(frozen=True)
class DevicePlan:
    """One device's part of a run. What it sends and receives lies behind its state."""

    graph: Graph
    program: Program
    offsets: Mapping[str, int]
    exchanges: Exchanges
    exchanged_bytes: int


@dataclass(frozen=True)
class PlacedProgram:
    """The devices' programs, and the copies that join them into one."""

    inputs: State
    outputs: State
    devices: Mapping[str, DevicePlan]
    moves: Sequence[Move]

    @classmethod
    def of(cls, graph: Graph, state: Mapping[str, State], planner: Planner) -> "PlacedProgram":
        """From a partitioned graph, and the state that each device holds."""
        homes = {name: device for device, own in state.items() for name in own}
        cut, devices = DeviceGraphs(graph, homes), {}
        for device, own in sorted(cut.graphs.items()):
            exchanges, tensors = cut.exchanges(device), {**own.inputs, **own.outputs}
            kept = {name: type.nbytes for name, type in state.get(device, {}).items()}
            exchanged = {
                x: tensors[x].type.nbytes for x in (*exchanges.arrivals, *exchanges.departures)
            }
            offsets = end_to_end(kept | exchanged)
            program = planner(device, own, offsets, exchanges)
            nbytes = sum(map(aligned, exchanged.values()))
            devices[device] = DevicePlan(own, program, offsets, exchanges, nbytes)
        inputs, outputs = (
            {name: value.type for name, value in side.items() if name not in homes}
            for side in (graph.inputs, graph.outputs)
        )
        placed = cls(inputs, outputs, devices, cut.moves)
        placed._require_progress()
        return placed

    def actions(self, device: str) -> list[Action]:
        """A tensor is sent as soon as it is written, and awaited only when it is needed."""
        if not (plan := self.devices.get(device)):
            return []
        before_step = defaultdict[int, list[Action]](list)
        for move in self.moves:
            if move.source.device == device:
                is_computed = move.source.name in plan.exchanges.departures
                written = plan.program.last_write(plan.offsets[move.source.name])
                before_step[written + 1 if is_computed else 0].append(move)
        for move in self.moves:
            if move.target.device == device:
                needed = plan.program.first_use(plan.offsets[move.target.name])
                before_step[needed].append(move if move.source.device == CALLER else Arrival(move))
        return list(_interleaved(plan.program, before_step))

    def _require_progress(self) -> None:
        """Devices that waited for each other would hang a run."""
        waiting, done = [self.actions(device)[::-1] for device in self.devices], set[Move]()

        def is_ready(actions: Sequence[Action]) -> bool:
            return bool(actions) and not (
                isinstance(x := actions[-1], Arrival) and x.move not in done
            )

        while ready := next(filter(is_ready, waiting), None):
            if isinstance(action := ready.pop(), Move):
                done.add(action)
        require(not any(waiting), "the devices of this placement would wait for each other")


def _interleaved(program: Program, before_step: Mapping[int, Sequence[Action]]) -> Iterator[Action]:
    start = 0
    for stop in sorted({*before_step, len(program.steps)}):
        if start < stop:
            yield program.between(start, stop)
        yield from before_step.get(stop, ())
        start = stop
