"""Timing selected graphs on one of this machine's GPUs."""

import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from layoutc.codegen.cache import Cache, key_of
from layoutc.codegen.cuda.emit.emitter import CudaEmitter
from layoutc.codegen.cuda.emit.nvcc import find_nvcc
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Symbols
from layoutc.codegen.emit.library import Destination, Progress, write_library
from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.plan.arena import end_to_end
from layoutc.codegen.plan.bundle import BatchAxes, Bundle, Entry
from layoutc.codegen.plan.planner import plan_program
from layoutc.codegen.plan.weights import WeightOffset
from layoutc.errors import BuildError, UsageError
from layoutc.ir import Array, Graph, Node, TensorType, Value
from layoutc.ops import Overwrite
from layoutc.passes.selection import LayoutChoice
from layoutc.runtime.gpu import CudaDevice
from layoutc.runtime.profiler import GpuProfiler
from layoutc.runtime.timing import sample_inputs


@dataclass(frozen=True)
class CudaTrial:
    """One entry point of the library that holds all trials."""

    nodes: Sequence[Node]
    profiler: GpuProfiler
    entry: int
    inputs: Mapping[str, Array]

    def milliseconds(self) -> Array:
        return self.profiler.milliseconds(self.entry, self.inputs)


@dataclass(frozen=True)
class CudaBenchmarker:
    """Builds all trials as one library, so that each kernel is compiled once, and many together."""

    kernels: KernelLibrary[Gpu]
    device: int

    layouts: ClassVar[Sequence[LayoutChoice]] = "auto", "nhwc"
    doubt: ClassVar[float] = 2  # none of the costs is measured

    @cached_property
    def conditions(self) -> object:
        """With no GPU to measure on, they are those of the last one that was measured."""
        try:
            name = self._suitable_device().name
        except UsageError as refusal:
            if not (last := Cache("times").get([self._name_key])):
                raise
            name = last[self._name_key].decode()
            warnings.warn(f"{refusal}. Using the cache's times for {name}.", stacklevel=1)
        return name, self.kernels.machine.name, self.kernels.machine.precision

    def build(self, graphs: Iterable[Graph], progress: Progress) -> list[CudaTrial]:
        gpu_name = self._suitable_device().name
        programs, state = [], {}
        for graph in graphs:
            state = _kept_caches(graph)
            offsets = end_to_end({name: type.nbytes for name, type in state.items()})
            programs.append(plan_program(graph, self.kernels, offsets))
        entries = [Entry("run", 1, program) for program in programs]
        bundle = Bundle(entries, BatchAxes(why_fixed="it holds trials"), state=state)
        with tempfile.TemporaryDirectory() as folder:
            destination = Destination.checked(Path(folder, "trials.so"), "model")
            emitter = _TrialEmitter(self.kernels.machine)
            write_library(bundle, emitter, destination, progress, weightless=True)
            profiler = GpuProfiler(destination.library, self.device)
        Cache("times").put({self._name_key: gpu_name.encode()})
        inputs = sample_inputs(profiler)
        return [CudaTrial(x.nodes, profiler, at, inputs) for at, x in enumerate(programs)]

    @property
    def _name_key(self) -> str:
        return key_of("last GPU", self.kernels.machine.name, self.kernels.machine.precision)

    def _suitable_device(self) -> CudaDevice:
        """What would fail when the trials are loaded is refused before they are built."""
        gpu, needs = self.kernels.machine, f"tuning for {self.kernels.machine.name} needs a GPU"
        try:
            device = CudaDevice(self.device)
        except BuildError as error:
            raise UsageError(f"{needs}, and {error}") from None
        oldest = gpu.capabilities[0]
        if device.capability < oldest or (gpu.has_wgmma and device.capability != oldest):
            raise UsageError(
                f"{needs} that runs it, and GPU {self.device} ({device.name}) is "
                f"sm_{device.capability}"
            )
        if device.cuda_major < (major := find_nvcc().major):
            raise UsageError(f"{needs} whose driver knows CUDA {major}, as nvcc is from that")
        return device


def _kept_caches(graph: Graph) -> dict[str, TensorType]:
    """As inputs and outputs, they would be copied from the host and back in every run."""
    return {name: x.type for name, x in graph.outputs.items() if isinstance(x.node.op, Overwrite)}


class _TrialEmitter(CudaEmitter):
    """Lays all trials' weights over one block of zeros, or dozens of copies would have to fit."""

    def program_source(
        self, bundle: Bundle, symbols: Symbols, weight: WeightOffset, sizes: SizeTable
    ) -> str:
        offsets: dict[Value, int] = {}
        for entry in bundle.entries:
            places = (x for step in entry.program.steps for x in step.arguments)
            offsets |= end_to_end({x: x.type.nbytes for x in places if isinstance(x, Value)})
        return super().program_source(bundle, symbols, offsets.__getitem__, sizes)
