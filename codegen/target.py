"""A target: the three jobs that each kind of processor does in its own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layoutc.codegen.emit.emitter import Emitter
from layoutc.codegen.emit.library import Destination, Progress, quietly, write_library
from layoutc.codegen.kernel.hardware import Hardware
from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.planner import plan_program
from layoutc.codegen.plan.program import Program
from layoutc.codegen.tuning.benchmarker import Benchmarker
from layoutc.ir import Graph
from layoutc.passes import Pass


@dataclass(frozen=True)
class Target:
    """`kernels` offer and lower candidates, the `emitter` builds them, a `benchmarker` times them.

    There is no benchmarker if this machine cannot. Its `passes` run just before selection.
    A library for several CPUs holds all the `variants`, by name and best first. The other fields
    are then those of the one that this machine would take.
    """

    kernels: KernelLibrary[Any]
    emitter: Emitter[Any]
    benchmarker: Benchmarker | None = None
    passes: Sequence[Pass] = ()
    variants: Mapping[str, "Target"] = field(default_factory=dict)

    @property
    def machine(self) -> Hardware:
        machine: Hardware = self.kernels.machine
        return machine

    def write_trial(self, selected: Graph, path: Path, progress: Progress = quietly) -> Program:
        """Build a library that runs one selected graph, at its own batch size only."""
        program = plan_program(selected, self.kernels)
        destination = Destination.checked(path, "model")
        write_library(Bundle.of(program), self.emitter, destination, progress)
        return program
