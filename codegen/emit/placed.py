"""A library that holds one for each device, and the script by which they make a run together."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Emitter, Symbols
from layoutc.codegen.emit.library import write_part
from layoutc.codegen.kernel.routine import Launch
from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.weights import WeightOffset


@dataclass(frozen=True)
class PlacedMachine:
    """The CPU and the GPUs together. It has no kernels of its own."""

    name: str
    architecture: str

    lanes = 1
    favours_blocks = overlaps_steps = False


@dataclass(frozen=True)
class PartAddress:
    """In the state of the part with this number, or else in a tensor of the caller's."""

    part: int
    address: Address


@dataclass(frozen=True)
class RunEntry:
    """Run one of the part's own entry points."""

    number: int


@dataclass(frozen=True)
class CopyBytes:
    """Make the copy with this number, and tell whoever waits for it."""

    number: int
    source: PartAddress
    target: PartAddress
    nbytes: int


@dataclass(frozen=True)
class AwaitCopy:
    """Wait until another part has made the copy with this number."""

    number: int


Instruction = RunEntry | CopyBytes | AwaitCopy


@dataclass(frozen=True)
class DevicePart:
    """One device's library, with a script for each entry point of the whole.

    The first `kept_bytes` of its state are its share of the whole's.
    """

    bundle: Bundle
    emitter: Emitter[Any]
    gpu: int | None
    kept_bytes: int
    scripts: Sequence[Sequence[Instruction]]


class PlacedEmitter(Emitter[PlacedMachine]):
    """Each part becomes an object file, with its own runtime and weights."""

    runtime = "placed"

    def __init__(self, machine: PlacedMachine, parts: Sequence[DevicePart]) -> None:
        super().__init__(machine)
        self.parts = parts

    def symbols(self, launches: Iterable[Launch]) -> Symbols:
        return {}

    def kernel_jobs(self, symbols: Symbols, folder: Path) -> list[Callable[[], None]]:
        """One, since a part builds its kernels in parallel, and the next finds them cached."""
        return [partial(self._write_parts, folder)]

    def program_source(
        self, bundle: Bundle, symbols: Symbols, weight: WeightOffset, sizes: SizeTable
    ) -> str:
        declared = "".join(f"LC_DECLARE_PART({_prefix(at)})\n" for at in range(len(self.parts)))
        parts = "".join(map(_part_source, range(len(self.parts)), self.parts))
        instructions = (x for part in self.parts for script in part.scripts for x in script)
        copies = max((x.number + 1 for x in instructions if isinstance(x, CopyBytes)), default=0)
        return f"""\
{declared}
const lc_program lc_model = {{
    .parts = (const lc_part[]){{{parts}}},
    .part_count = {len(self.parts)},
    .copy_count = {copies},
}};
"""

    def _write_parts(self, folder: Path) -> None:
        for at, part in enumerate(self.parts):
            write_part(part.bundle, part.emitter, _prefix(at), folder)


def _prefix(number: int) -> str:
    return f"lc_part{number}"


def _part_source(number: int, part: DevicePart) -> str:
    scripts = "".join(
        f"\n        (const lc_instruction[]){{{''.join(map(_spelled, script))}{{LC_END}}}},"
        for script in part.scripts
    )
    fields = (
        f"LC_PART({_prefix(number)}), {-1 if part.gpu is None else part.gpu}, {part.kept_bytes}"
    )
    return f"\n      {{{fields}, (const lc_instruction *const[]){{{scripts}}}}},"


def _spelled(instruction: Instruction) -> str:
    if not isinstance(instruction, CopyBytes):
        action = "LC_RUN" if isinstance(instruction, RunEntry) else "LC_AWAIT"
        return f"{{{action}, {instruction.number}}}, "
    ends = ", ".join(map(_place, (instruction.source, instruction.target)))
    return f"{{LC_COPY, {instruction.number}, {ends}, {instruction.nbytes}}}, "


def _place(place: PartAddress) -> str:
    own = place.address
    if own.space == "state":
        return f"{{LC_STATE, {place.part}, {own.offset}}}"
    return f"{{LC_{own.space.upper()}, {own.offset}, {own.skipped}}}"
