"""Timing selected graphs on this machine's CPU."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from layoutc.codegen.cpu.emit.emitter import CpuEmitter
from layoutc.codegen.cpu.machine import Machine, host_model
from layoutc.codegen.emit.library import Destination, Progress, write_library
from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.planner import plan_program
from layoutc.ir import Array, Graph, Node
from layoutc.passes.selection import LayoutChoice
from layoutc.runtime.profiler import Profiler

_PAGE = 4096


@dataclass(frozen=True)
class CpuTrial:
    """One library, loaded once for each count of threads."""

    nodes: Sequence[Node]
    profilers: Mapping[int, Profiler]

    def milliseconds(self) -> Array:
        runs = [profiler.milliseconds() * threads for threads, profiler in self.profilers.items()]
        return np.asarray(np.mean(runs, axis=0))


@dataclass(frozen=True)
class CpuBenchmarker:
    """Builds libraries without weights, which share one block of zeros and one arena."""

    kernels: KernelLibrary[Machine]
    emitter: CpuEmitter

    layouts: ClassVar[Sequence[LayoutChoice]] = "auto", "blocked", "nhwc"
    doubt: ClassVar[float] = 1

    @property
    def conditions(self) -> object:
        return host_model(), thread_counts(), self.kernels.machine.name

    def build(self, graphs: Iterable[Graph], progress: Progress) -> list[CpuTrial]:
        programs, weight_bytes = {}, 0
        with tempfile.TemporaryDirectory() as folder:
            for number, graph in enumerate(graphs):
                path = Path(folder, f"trial{number}.so")
                programs[path] = plan_program(graph, self.kernels)
                bundle, destination = Bundle.of(programs[path]), Destination.checked(path, "model")
                own = write_library(bundle, self.emitter, destination, weightless=True)
                weight_bytes = max(weight_bytes, own)
            weights = _zeros(weight_bytes)
            arena = _zeros(max((program.arena_bytes for program in programs.values()), default=0))
            trials = []
            for path, program in programs.items():
                profilers = {n: Profiler(path, n, weights, arena) for n in thread_counts()}
                trials.append(CpuTrial(program.nodes, profilers))
            return trials


def thread_counts() -> list[int]:
    """A library runs on any number of threads, so it is tuned for one and for all."""
    return sorted({1, len(os.sched_getaffinity(0))})


def _zeros(nbytes: int) -> Array:
    """Pages that were never written would all be one."""
    memory = np.empty(nbytes + _PAGE, np.uint8)
    memory.fill(0)
    return memory[-memory.ctypes.data % _PAGE :]
