"""What selection asks of a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from layoutc.ir import Algorithm, Layout, Node, Op, TensorType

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


@dataclass(frozen=True)
class Preparation:
    """An op that one input goes through first. On a constant it is folded at compile time."""

    position: int
    op: Op
    algorithm: Algorithm
    layout: Layout  # of its result


@dataclass(frozen=True)
class Candidate:
    """One way to compute a node.

    It may stand another `op` in the node's place, and `prepare` inputs for it.
    """

    algorithm: Algorithm
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    cost: float
    op: Op | None = None
    prepare: tuple[Preparation, ...] = ()


class CandidateSource(Protocol):
    """A target's kernels."""

    def candidates(self, node: Node, choices: Choices) -> Sequence[Candidate]:
        """The ways to compute a node; none if the target cannot."""

    def conversion(self, source: TensorType, layout: Layout) -> Candidate:
        """The best way to bring a tensor into another layout."""
