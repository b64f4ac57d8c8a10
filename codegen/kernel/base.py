"""What every kernel provides. "Adding a kernel" in docs/architecture.md has a worked example."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Self, get_args, get_origin

from layoutc.codegen.kernel.hardware import H
from layoutc.codegen.kernel.layout_options import LayoutOptions
from layoutc.codegen.kernel.routine import Routine
from layoutc.errors import UsageError
from layoutc.ir import Algorithm, Graph, Layout, Node, Op, TensorType
from layoutc.passes.selection import Candidate, Choices, Match


@dataclass(frozen=True)
class Kernel(ABC, Generic[H]):
    """One algorithm for some ops. Its fields, but for the machine, are schedule parameters."""

    name: ClassVar[str]
    ops: ClassVar[tuple[type[Op], ...]]
    # With run-time sizes, `candidates` gets the node at a few fixed ones, unless this is set.
    is_symbolic: ClassVar[bool] = False
    # Nodes that are alike share their candidates, unless these depend on the weights' values.
    reads_weights: ClassVar[bool] = False

    machine: H

    @classmethod
    def match(cls, node: Node, graph: Graph, choices: Choices) -> Iterator[Match]:
        """The groups around a node that it can compute as one of its `ops`.

        A lone node of one of its `ops` needs no match. Selection drops a group that cannot run,
        such as one whose inner values are read elsewhere.
        """
        yield from ()

    @classmethod
    def may_offer(cls, node: Node, machine: H, /) -> bool:
        """Whether to ask for `candidates`. This sees run-time sizes as they are, and no samples."""
        return True

    @classmethod
    @abstractmethod
    def candidates(cls, op: Any, node: Node, options: LayoutOptions[H], /) -> Iterator[Candidate]:
        """The ways to compute a node, or a match as one fused node, with costs in cycles."""

    @abstractmethod
    def lower(self, op: Any, routine: Routine) -> None:
        """Write the launches that compute the op."""

    @classmethod
    def hardware(cls) -> type:
        """The kind of machine that it is written for."""
        for own in cls.__mro__:
            for base in vars(own).get("__orig_bases__", ()):
                if get_origin(base) is Kernel:
                    machine: type = get_args(base)[0]
                    return machine
        raise UsageError(f"{cls.__name__} is neither a CpuKernel nor a CudaKernel")

    @classmethod
    def configured(cls, machine: H, algorithm: Algorithm) -> Self:
        """The kernel with the schedule that selection chose."""
        return cls(machine, **dict(algorithm.parameters))

    @property
    def algorithm(self) -> Algorithm:
        _, *parameters = fields(self)
        return Algorithm(self.name, tuple((p.name, getattr(self, p.name)) for p in parameters))

    def offer(self, inputs: Sequence[Layout], outputs: Sequence[Layout], cost: float) -> Candidate:
        """This schedule as a candidate, with a layout for each input and result."""
        # Many plans cost the same. Ties go to blocked layouts, and not to the solver's whim.
        tie_break = sum(not layout.blocks for layout in outputs) if cost else 0
        return Candidate(self.algorithm, tuple(inputs), tuple(outputs), cost + tie_break)


@dataclass(frozen=True)
class AuxiliaryKernel(Kernel[H]):
    """A kernel that offers nothing itself: it converts layouts, or prepares another's weights."""

    ops = ()

    @classmethod
    def candidates(cls, op: Any, node: Node, options: LayoutOptions[H]) -> Iterator[Candidate]:
        yield from ()


@dataclass(frozen=True)
class ShuffleKernel(AuxiliaryKernel[H]):
    """A target's dimshuffle: any permutation, from any layout into any other."""

    name = "shuffle"

    @abstractmethod
    def cost(self, source: TensorType, result: TensorType) -> float: ...
