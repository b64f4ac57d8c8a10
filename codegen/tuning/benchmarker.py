"""What tuning asks of a target."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Protocol

from layoutc.codegen.emit.library import Progress
from layoutc.ir import Array, Graph, Node
from layoutc.passes.selection import LayoutChoice


class Trial(Protocol):
    """One selected graph, built and ready to be timed."""

    @property
    def nodes(self) -> Sequence[Node]:
        """Those that run, in order."""

    def milliseconds(self) -> Array:
        """Run it, and give each node's time: on the CPU, as of one core."""


class Benchmarker(Protocol):
    """Times graphs on this machine."""

    layouts: ClassVar[Sequence[LayoutChoice]]  # each has a plan, whose nodes try other schedules
    doubt: ClassVar[float]  # how many times less the analytic costs are trusted than the CPU's

    @property
    def conditions(self) -> object:
        """All else that a time depends on, for the keys of the cache."""

    def build(self, graphs: Iterable[Graph], progress: Progress) -> Sequence[Trial]:
        """The graphs' weights are not read. `progress` is for work that follows the last graph."""
