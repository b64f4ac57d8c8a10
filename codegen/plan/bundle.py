"""All that goes into one library."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from layoutc.codegen.plan.arena import aligned, end_to_end
from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.codegen.plan.program import Program, Step
from layoutc.ir import Shape, TensorType
from layoutc.ir.sizes import highest, lowest
from layoutc.runtime.abi import ABI_VERSION, FIXED_ABI_VERSION


@dataclass(frozen=True)
class BatchAxes:
    """The batch axis of each tensor that has one, or else why the batch size is fixed."""

    inputs: Mapping[str, int] = field(default_factory=dict)
    outputs: Mapping[str, int] = field(default_factory=dict)
    why_fixed: str | None = None


@dataclass(frozen=True)
class Entry:
    """An entry point of a library: one program, for one batch size."""

    name: str
    batch: int
    program: Program

    @property
    def staging(self) -> dict[Address, int]:
        """Where copies of the caller's tensors lie, for a run that cannot use them in place."""
        return end_to_end(self._sizes)

    @property
    def staging_bytes(self) -> int:
        return sum(self._sizes.values())

    @property
    def _sizes(self) -> dict[Address, int]:
        sides = ("input", self.program.inputs), ("output", self.program.outputs)
        return {
            Address(space, at): aligned(highest(type.nbytes))
            for space, tensors in sides
            for at, type in enumerate(tensors.values())
        }


@dataclass(frozen=True)
class Bundle:
    """Entry points that share weights, state and an arena.

    For inference there is one for each batch size, smallest first, and no state. If the batch is
    fixed they are alternatives, and a run takes the first that accepts its shapes.
    """

    entries: Sequence[Entry]
    axes: BatchAxes
    gpu_shares: Mapping[int, float] = field(default_factory=dict)
    digest: str = ""
    state: Mapping[str, TensorType] = field(default_factory=dict)

    @classmethod
    def of(cls, program: Program) -> "Bundle":
        """Of one program, which runs only as it is."""
        return cls([Entry("run", 1, program)], BatchAxes(why_fixed="it is a trial"))

    @property
    def first(self) -> Program:
        """The one that the library's description and header show."""
        return self.entries[0].program

    @property
    def is_sized(self) -> bool:
        return any(entry.program.usual_sizes for entry in self.entries)

    @property
    def abi_version(self) -> int:
        return ABI_VERSION if self.is_sized else FIXED_ABI_VERSION

    def extremes(self, side: str, name: str) -> tuple[Shape, Shape]:
        """The smallest and largest shape of one of the "inputs" or "outputs"."""
        entries = self.entries if self.axes.why_fixed and self.is_sized else self.entries[:1]
        shapes = [getattr(entry.program, side)[name].shape for entry in entries]
        axes = list(zip(*shapes, strict=True))
        low = (max(min(map(lowest, sizes)), 0) for sizes in axes)
        return tuple(low), tuple(max(map(highest, sizes)) for sizes in axes)

    @property
    def steps(self) -> Iterator[tuple[Entry, Step]]:
        return ((entry, step) for entry in self.entries for step in entry.program.steps)

    @property
    def loads(self) -> list[Step]:
        return [step for entry in self.entries for step in entry.program.loads]

    @property
    def arena_bytes(self) -> int:
        return max(entry.program.arena_bytes for entry in self.entries)

    @property
    def staging_bytes(self) -> int:
        return max(entry.staging_bytes for entry in self.entries)

    @property
    def state_bytes(self) -> int:
        return sum(aligned(type.nbytes) for type in self.state.values())
