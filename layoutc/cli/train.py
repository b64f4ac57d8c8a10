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

from layoutc.cli.options import AsJson, Threads
from layoutc.errors import LayoutcError, UsageError

if TYPE_CHECKING:
    from layoutc.train.caffe_run import RunOptions, RunResult
    from layoutc.train.communicator import Communicator


def train(
    solver: Annotated[Path, typer.Argument(metavar="SOLVER", help="A Caffe solver's prototxt.")],
    target: Annotated[
        str | None, typer.Option(help="cpu or cuda, in place of solver_mode.")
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
    from layoutc.train.sync import BlockSettings

    blocks = BlockSettings(
        block_size, block_momentum, block_time_constant, block_lr, nesterov, keep_momentum
    )
    for is_wrong, problem in (
        (weights and snapshot, "give --weights to start, or --snapshot to resume, not both"),
        (sync != "bmuf" and blocks != BlockSettings(), "the block options need --sync bmuf"),
        (
            block_momentum is not None and block_time_constant,
            "give --block-momentum or --block-time-constant, not both",
        ),
        (not sync and launched_ranks() > 1, "several ranks need --sync allreduce or --sync bmuf"),
    ):
        if is_wrong:
            raise UsageError(problem)
    comm, options = (
        MpiCommunicator() if sync else Communicator(),
        RunOptions([weights] if weights else [], snapshot, sync, blocks),
    )
    with _ending_all_ranks(comm):
        result = _trained(solver, options, comm, target, threads, device)
    if comm.rank == 0:
        print(json.dumps(asdict(result)) if as_json else _summary(result, comm.size))
    raise typer.Exit(0 if result.is_finished else 128 + signal.SIGINT)


def _trained(
    solver: Path,
    options: "RunOptions",
    comm: "Communicator",
    target: str | None,
    threads: int | None,
    device: int | None,
) -> "RunResult":
    from layoutc.progress import progress_bar
    from layoutc.train.caffe_run import CaffeRun
    from layoutc.train.placement import placement_for
    from layoutc.train.solver_file import SolverFile

    def log(line: str) -> None:
        if comm.rank == 0:
            print(line, file=sys.stderr, flush=True)

    with progress_bar(is_shown=comm.rank == 0) as progress:
        file = SolverFile.read(solver)
        placement = placement_for(file, comm, target, threads, device, progress)
        return CaffeRun(file, options, placement, comm, log).train()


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
