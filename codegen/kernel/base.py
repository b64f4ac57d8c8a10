"""What every kernel provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Self, get_args, get_origin

from layoutc.codegen.kernel.hardware import H
from layoutc.codegen.kernel.layout_options import Menu
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Algorithm, Layout, Node, Op
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class Kernel(ABC, Generic[H]):
    """One algorithm for some ops. Its fields, but for the machine, are schedule parameters."""

    name: ClassVar[str]
    ops: ClassVar[tuple[type[Op], ...]]

    machine: H

    @classmethod
    @abstractmethod
    def candidates(cls, op: Any, node: Node, menu: Menu[H]) -> Iterator[Candidate]:
        """The ways in which it can compute a node, with costs in cycles."""

    @abstractmethod
    def lower(self, op: Any, routine: Routine) -> None:
        """Write the launches that compute the op."""

    @classmethod
    def hardware(cls) -> type:
        """The kind of machine that it is written for."""
        bases = (base for own in cls.__mro__ for base in vars(own).get("__orig_bases__", ()))
        machine: type = next(get_args(base)[0] for base in bases if get_origin(base) is Kernel)
        return machine

    @classmethod
    def configured(cls, machine: H, algorithm: Algorithm) -> Self:
        return cls(machine, **dict(algorithm.parameters))

    @property
    def algorithm(self) -> Algorithm:
        _, *parameters = fields(self)
        return Algorithm(self.name, tuple((p.name, getattr(self, p.name)) for p in parameters))

    def offer(self, inputs: Sequence[Layout], outputs: Sequence[Layout], cost: float) -> Candidate:
        # Many plans cost the same. Ties go to blocked layouts, and not to the solver's whim.
        tie_break = sum(not layout.blocks for layout in outputs) if cost else 0
        return Candidate(self.algorithm, tuple(inputs), tuple(outputs), cost + tie_break)
