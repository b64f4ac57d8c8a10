import json
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from layoutc.cli.options import AsJson, Place, PlaceAmong, Threads, placement_request
from layoutc.errors import BuildError, LayoutcError, UsageError

if TYPE_CHECKING:
    from layoutc.train.caffe_run import RunOptions, RunResult
    from layoutc.train.communicator import Communicator
    from layoutc.train.resources import ResourceOptions


def train(
    solver: Annotated[Path, typer.Argument(metavar="SOLVER", help="A Caffe solver's prototxt.")],
    target: Annotated[
        str | None, typer.Option(help="cpu, cuda or cpu+cuda, in place of solver_mode.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="FILE", help="Start from these, matched by layer name.")
    ] = None,
    snapshot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Resume from a .solverstate.")
    ] = None,
    threads: Threads = None,
    device: Annotated[
        int | None, typer.Option(min=0, help="The GPU, in place of device_id.")
    ] = None,
    precision: Annotated[
        Literal["fp32", "tf32", "fp16", "bf16"],
        typer.Option(help="What products multiply, on CUDA. Weights stay in fp32."),
    ] = "fp32",
    place: Place = None,
    devices: PlaceAmong = None,
    sync: Annotated[
        Literal["allreduce", "bmuf"] | None,
        typer.Option(help="How the ranks of mpiexec train together."),
    ] = None,
    block_size: Annotated[
        int | None, typer.Option(min=1, help="Samples between syncs, over all ranks.")
    ] = None,
    block_momentum: Annotated[
        float | None, typer.Option(min=0, max=0.9999, help="By default, 1 - 1/ranks.")
    ] = None,
    block_time_constant: Annotated[
        float | None, typer.Option(min=1, help="The block momentum, as a number of samples.")
    ] = None,
    block_lr: Annotated[float, typer.Option(min=0, help="The block learning rate.")] = 1,
    nesterov: Annotated[
        bool, typer.Option("--nesterov", help="Use Nesterov's block momentum.")
    ] = False,
    keep_momentum: Annotated[
        bool, typer.Option("--keep-momentum", help="Keep each rank's momentum over a sync.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a Caffe net, as `caffe train` does."""
    from layoutc.train.caffe_run import RunOptions
    from layoutc.train.communicator import Communicator, MpiCommunicator, launched_ranks
    from layoutc.train.resources import ResourceOptions
    from layoutc.train.sync import BlockSettings

    blocks = BlockSettings(
        block_size, block_momentum, block_time_constant, block_lr, nesterov, keep_momentum
    )
    if weights and snapshot:
        raise UsageError("give --weights to start, or --snapshot to resume, not both")
    blocks.require_fit(sync)
    if not sync and launched_ranks() > 1:
        raise UsageError("several ranks need --sync allreduce or --sync bmuf")
    options = RunOptions([weights] if weights else [], snapshot, sync, blocks)
    where = ResourceOptions(target, threads, device, precision, placement_request(place, devices))
    with _ending_all_ranks(comm := MpiCommunicator() if sync else Communicator()):
        result = _trained(solver, options, comm, where)
    if comm.rank == 0:
        print(json.dumps(asdict(result)) if as_json else _summary(result, comm.size))
    raise typer.Exit(0 if result.is_finished else 128 + signal.SIGINT)


def _trained(
    solver: Path, options: "RunOptions", comm: "Communicator", where: "ResourceOptions"
) -> "RunResult":
    from layoutc.progress import progress_bar
    from layoutc.runtime.gpu import gpu_count
    from layoutc.train.caffe_run import CaffeRun
    from layoutc.train.solver_file import SolverFile

    def log(line: str) -> None:
        if comm.rank == 0:
            print(line, file=sys.stderr, flush=True)

    with progress_bar(is_shown=comm.rank == 0) as progress:
        file = SolverFile.read(solver)
        if "cuda" in (where.target or "") and not gpu_count():
            raise BuildError(
                f"--target is {where.target}, and this machine has no GPU. Train with --target cpu."
            )
        resources = where.for_solver(file, comm, progress, is_synced=bool(options.sync))
        return CaffeRun(file, options, resources, comm, log).train()


@contextmanager
def _ending_all_ranks(comm: "Communicator") -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if comm.size > 1:
            text = str(error) if isinstance(error, LayoutcError) else traceback.format_exc()
            print(f"error on rank {comm.rank}: {text}", file=sys.stderr, flush=True)
            comm.abort(2 if isinstance(error, UsageError) else 1)
        raise


def _summary(result: "RunResult", ranks: int) -> str:
    text = f"{'Finished' if result.is_finished else 'Stopped'} at iteration {result.iteration}"
    text += f", at {result.samples_per_second:,.0f} samples a second"
    text += f" and {result.communication:.1%} of the time in communication" * (ranks > 1)
    return text + "." + f" Resume with --snapshot {result.snapshot}" * (not result.is_finished)
