"""What tuning asks of a target."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from layoutc.ir import Array, Graph, Node


class Trial(Protocol):
    """One selected graph, built and ready to be timed."""

    @property
    def nodes(self) -> Sequence[Node]:
        """Those that run, in order."""

    def milliseconds(self) -> Array:
        """Run once. Gives each node's time, as of one core."""


class Benchmarker(Protocol):
    """Times graphs on this machine."""

    @property
    def conditions(self) -> object:
        """All else that a time depends on, for the keys of the cache."""

    def build(self, graphs: Iterable[Graph]) -> Sequence[Trial]:
        """The graphs' weights are not read."""
