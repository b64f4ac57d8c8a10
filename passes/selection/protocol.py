"""What selection asks of a target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from layoutc.ir import Algorithm, Graph, Layout, Node, Op, TensorType
from layoutc.passes.selection.match import Match
from layoutc.passes.selection.samples import Sample

LayoutChoice = Literal["auto", "nchw", "nhwc", "chwn", "blocked"]


@dataclass(frozen=True)
class Pin:
    """A user's demand for the kernels of one layer."""

    layer: str
    layout: LayoutChoice
    algorithm: str | None


@dataclass(frozen=True)
class Choices:
    """The user's limits on selection."""

    layout: LayoutChoice = "auto"
    winograd: bool = True
    pins: tuple[Pin, ...] = ()
    breadth: int = 1  # how many schedules to offer for each algorithm
    statistics: bool = True  # whether a conv may gather the moments that a batchnorm takes of it
    samples: tuple[Sample, ...] = ()  # where run-time sizes are priced
    at_load: bool = False  # whether float weights may go only through what a library can do at load


@dataclass(frozen=True)
class Preparation:
    """An op that one input goes through first. On a constant it is folded at compile time.

    Its first result takes the input's place, and any others become the node's last inputs.
    """

    position: int
    op: Op
    algorithm: Algorithm
    layout: Layout  # of its first result
    other_layouts: tuple[Layout, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """One way to compute a node, or the group that it `covers`.

    It may stand another `op` in their place, and `prepare` inputs for it. One that gives up
    accuracy `needs_pin`: only a layer that is pinned to its algorithm is offered it.
    """

    algorithm: Algorithm
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    cost: float
    op: Op | None = None
    prepare: tuple[Preparation, ...] = ()
    covers: Match | None = None
    needs_pin: bool = False


class CandidateSource(Protocol):
    """A target's kernels."""

    def matches(self, node: Node, graph: Graph, choices: Choices) -> Iterable[Match]:
        """The groups around a node that a kernel can compute as one."""

    def candidates(self, node: Node, choices: Choices) -> Sequence[Candidate]:
        """The ways to compute a node; none if the target cannot."""

    def conversion(
        self, source: TensorType, layout: Layout, samples: Sequence[Sample] = ()
    ) -> Candidate:
        """The best way to bring a tensor into another layout."""
