"""One library from the programs of several devices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from layoutc.codegen import BatchAxes, Bundle, Entry, Program, Target, Variant
from layoutc.codegen.emit.placed import (
    AwaitCopy,
    CopyBytes,
    DevicePart,
    Instruction,
    PartAddress,
    PlacedEmitter,
    PlacedMachine,
    RunEntry,
)
from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.data.devices import CPU
from layoutc.ir import DType, TensorType
from layoutc.placement.device_graphs import Endpoint
from layoutc.placement.partition import CALLER
from layoutc.placement.schedule import Arrival, PlacedProgram, State

_EXCHANGED = "exchanged"  # the state that the entry points' copies share


@dataclass(frozen=True)
class PlacedEntry:
    """An entry point of a library for several devices."""

    name: str
    batch: int
    program: PlacedProgram


def placed_library(
    entries: Sequence[PlacedEntry],
    axes: BatchAxes,
    state: Mapping[str, State],
    cpu: Target,
    gpu: Target,
) -> Variant:
    """Its state is that of one device after another."""
    devices = sorted({*state, *(device for x in entries for device in x.program.devices)})
    parts = [
        _part(device, devices, entries, state.get(device, {}), cpu if device == CPU else gpu)
        for device in devices
    ]
    arena_bytes = sum(part.bundle.arena_bytes for part in parts)
    outer = [
        Entry(
            x.name,
            x.batch,
            replace(Program.empty(x.program.inputs, x.program.outputs), arena_bytes=arena_bytes),
        )
        for x in entries
    ]
    whole = {name: type for device in devices for name, type in state.get(device, {}).items()}
    machine = PlacedMachine(f"{cpu.machine.name}+{gpu.machine.name}", cpu.machine.architecture)
    return Variant(Bundle(outer, axes, state=whole), PlacedEmitter(machine, parts))


def _part(
    device: str,
    devices: Sequence[str],
    entries: Sequence[PlacedEntry],
    state: State,
    target: Target,
) -> DevicePart:
    stretches: list[Entry] = []
    scripts: list[list[Instruction]] = []
    for placed in (entry.program for entry in entries):
        numbers = {move: number for number, move in enumerate(placed.moves)}
        scripts.append(script := list[Instruction]())
        for action in placed.actions(device):
            if isinstance(action, Program):
                script.append(RunEntry(len(stretches)))
                stretches.append(Entry(f"stretch {len(stretches)}", 1, action))
            elif isinstance(action, Arrival):
                script.append(AwaitCopy(numbers[action.move]))
            else:
                source = _address(action.source, "input", placed, devices)
                target_address = _address(action.target, "output", placed, devices)
                script.append(CopyBytes(numbers[action], source, target_address, action.nbytes))
    plans = (x.program.devices.get(device) for x in entries)
    exchanged = max((plan.exchanged_bytes for plan in plans if plan), default=0)
    bundle = Bundle(
        stretches or [Entry("idle", 1, Program.empty({}, {}))],
        BatchAxes(why_fixed="it is one device's part"),
        state={**state, _EXCHANGED: TensorType.plain(DType.u8, (exchanged + 1,))},
    )
    ordinal = None if device == CPU else int(device.partition(":")[2])
    return DevicePart(
        bundle, target.emitter, ordinal, replace(bundle, state=state).state_bytes, scripts
    )


def _address(
    end: Endpoint, side: str, placed: PlacedProgram, devices: Sequence[str]
) -> PartAddress:
    if end.device == CALLER:
        names = placed.inputs if side == "input" else placed.outputs
        return PartAddress(0, Address(side, list(names).index(end.name), end.offset))
    offset = placed.devices[end.device].offsets[end.name] + end.offset
    return PartAddress(devices.index(end.device), Address("state", offset))
