"""Where a solver runs."""

import os
from dataclasses import dataclass

from layoutc.codegen import Progress, target_named
from layoutc.compiler import Compiler
from layoutc.errors import BuildError
from layoutc.protos import enum_name
from layoutc.runtime.gpu import gpu_count
from layoutc.train.communicator import Communicator
from layoutc.train.solver_file import SolverFile


@dataclass(frozen=True)
class Placement:
    """The compiler for a rank's target, and the threads or the GPU that it runs on."""

    compiler: Compiler
    threads: int | None = None
    device: int = 0


def placement_for(
    file: SolverFile,
    comm: Communicator,
    target: str | None,
    threads: int | None,
    device: int | None,
    progress: Progress,
) -> Placement:
    """The ranks of a machine share its CPUs, and take its GPUs in turn."""
    solver = file.settings
    wants_gpu = target.startswith("cuda") if target else enum_name(solver, "solver_mode") == "GPU"
    gpus = gpu_count() if wants_gpu else 0
    if wants_gpu and not gpus and (target or solver.HasField("solver_mode")):
        asking = f"--target is {target}" if target else f"{file.path} says solver_mode: GPU"
        raise BuildError(f"{asking}, and this machine has no GPU. Train with --target cpu.")
    if device is None:
        device = (
            (solver.device_id + comm.local_rank) % gpus
            if comm.size > 1 and gpus
            else solver.device_id
        )
    if threads is None and comm.local_size > 1:
        own = len(os.sched_getaffinity(0))  # a launcher may have bound each rank to some
        threads = max(min(own, comm.local_cpus // comm.local_size), 1)
    chosen = target_named(target or ("cuda" if gpus else "cpu"))
    return Placement(Compiler(chosen, progress=progress), threads, device)
