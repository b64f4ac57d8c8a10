"""What a rank trains with: its compiler, and its threads or its GPU."""

import os
import warnings
from dataclasses import dataclass, field, replace
from typing import get_args

from layoutc.codegen import Precision, Progress
from layoutc.compiler import Compiler
from layoutc.errors import BuildError, UsageError
from layoutc.frontends.caffe.training.importer import layers_of
from layoutc.frontends.proportions import Proportions
from layoutc.passes.store_halves import StoreHalves
from layoutc.placement.compiler import PlacedCompiler, compiler_for
from layoutc.placement.request import PlacementRequest
from layoutc.protos import enum_name
from layoutc.runtime.gpu import gpu_count
from layoutc.train.communicator import Communicator
from layoutc.train.solver_file import SolverFile


@dataclass(frozen=True)
class Resources:
    """The compiler for a rank's target, and the threads or the GPU that it runs on."""

    compiler: Compiler
    threads: int | None = None
    device: int = 0
    precision: Precision = "fp32"

    @property
    def is_one_gpu(self) -> bool:
        is_placed = isinstance(self.compiler, PlacedCompiler)
        return self.compiler.target.emitter.runtime == "cuda" and not is_placed


@dataclass(frozen=True)
class ResourceOptions:
    """What a user says of where to train. None leaves it to the solver, or to the ranks."""

    target: str | None = None
    threads: int | None = None
    device: int | None = None
    precision: Precision = "fp32"
    request: PlacementRequest = field(default_factory=PlacementRequest)

    def resources(self, comm: Communicator, first_gpu: int = 0) -> Resources:
        """The ranks of a machine share its CPUs, and take its GPUs in turn."""
        target, threads, device = self.target or "cpu", self.threads, self.device
        if self.precision not in get_args(Precision):
            raise UsageError(
                f"precision is one of {', '.join(get_args(Precision))}, not {self.precision!r}"
            )
        if self.precision != "fp32" and "cuda" not in target and not self.request:
            raise UsageError(f"training in {self.precision} needs tensor cores. Add --target cuda.")
        if device is None:
            gpus = gpu_count() if comm.size > 1 and "cuda" in target else 0
            device = (first_gpu + comm.local_rank) % gpus if gpus else first_gpu
        if threads is None and comm.local_size > 1:
            own = len(os.sched_getaffinity(0))  # a launcher may have bound each rank to some
            threads = max(min(own, comm.local_cpus // comm.local_size), 1)
        compiler = compiler_for(target, self.precision, request=self.request)
        if isinstance(compiler, PlacedCompiler):
            if self.device:
                raise UsageError("a placement names its GPUs itself, so it takes no device")
            device = 0
        passes = [
            replace(step, keeps_updates=True) if isinstance(step, StoreHalves) else step
            for step in compiler.target.passes
        ]
        compiler = replace(compiler, target=replace(compiler.target, passes=passes))
        return Resources(compiler, threads, device, self.precision)

    def for_solver(
        self, file: SolverFile, comm: Communicator, progress: Progress, is_synced: bool = False
    ) -> Resources:
        proportions = Proportions.of(layers_of(file.training, "TRAIN"))
        target = self.target or self._target_of(file, proportions, is_synced)
        own = replace(self, target=target).resources(comm, file.settings.device_id)
        compiler = replace(own.compiler, progress=progress)
        if isinstance(compiler, PlacedCompiler):
            compiler = replace(compiler, own_splits=proportions.by_layer())
        return replace(own, compiler=compiler)

    def _target_of(self, file: SolverFile, proportions: Proportions, is_synced: bool) -> str:
        if self.request:
            return "cpu+cuda"
        if proportions.gpus:
            if max(proportions.gpus) < gpu_count() and not is_synced and self.device is None:
                return "cpu+cuda"
            warnings.warn(
                f"the net splits its layers over the GPUs {sorted(proportions.gpus)}, which needs "
                "them all, and neither --sync nor --device. It trains on one device.",
                stacklevel=2,
            )
        if enum_name(file.settings, "solver_mode") != "GPU":
            return "cpu"
        if not (gpus := gpu_count()) and file.settings.HasField("solver_mode"):
            raise BuildError(
                f"{file.path} says solver_mode: GPU, and this machine has no GPU. "
                "Train with --target cpu."
            )
        return "cuda" if gpus else "cpu"
