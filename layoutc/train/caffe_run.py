"""What `caffe train` does."""

import math
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from layoutc.building.trainable import LOSS, REPORT, WEIGHTS
from layoutc.errors import TrainingError, UsageError
from layoutc.frontends.caffe.training.snapshots import write_caffemodel, write_hdf5
from layoutc.frontends.caffe.training.solver_state import SolverState
from layoutc.ir import Array
from layoutc.protos import MESSAGE_BYTES, enum_name
from layoutc.train.caffe_snapshots import free_stem, named_history, warn_of_other_schedule
from layoutc.train.checkpoints import Checkpoint, is_checkpoint
from layoutc.train.communicator import Communicator
from layoutc.train.engine import Arrays
from layoutc.train.resources import Resources
from layoutc.train.settings import rule_of
from layoutc.train.signals import deferred_signals
from layoutc.train.solver_file import SolverFile
from layoutc.train.solver_nets import SolverNets
from layoutc.train.state import TrainingState
from layoutc.train.sync import BlockSettings, SyncName, synced_engine
from layoutc.train.throughput import ThroughputMeter


@dataclass(frozen=True)
class RunOptions:
    """What the command line adds to a solver: where to start from, and how ranks sync."""

    weights: Sequence[str] = ()
    snapshot: Path | None = None
    sync: SyncName | None = None
    blocks: BlockSettings = field(default_factory=BlockSettings)


@dataclass
class RunResult:
    """What a run has reached. Its times are of training alone, without tests and snapshots."""

    iteration: int
    is_finished: bool = False
    loss: float | None = None
    tests: list[dict[str, float]] = field(default_factory=list)
    snapshot: str | None = None
    samples_per_second: float = 0
    communication: float = 0  # as a share of the time


class CaffeRun:
    """One run of a Caffe solver. Every rank makes one, and rank 0 reports and writes."""

    def __init__(
        self,
        file: SolverFile,
        options: RunOptions,
        resources: Resources,
        comm: Communicator,
        log: Callable[[str], None],
    ) -> None:
        self._log, self._progress = log, resources.compiler.progress
        self._file, self._solver, self._comm = file, file.settings, comm
        rule = rule_of(self._solver, str(file.path))
        if not os.access(folder := file.prefix.parent, os.W_OK):
            raise UsageError(
                f"{file.path}: snapshots go to {folder}, which is missing or read-only"
            )
        checkpoint, caffe_state = _read_snapshot(options.snapshot)
        seed = checkpoint.state["seed"] if checkpoint else max(self._solver.random_seed, 0)

        listed = [] if options.snapshot else options.weights or self._solver.weights
        files = [path for text in listed for path in text.split(",")]
        if caffe_state:
            files = [str(caffe_state.weights_file())]
        own = SolverNets(file, files, seed, comm)
        self._layers, self._feed, self._test_feeds = own.layers, own.feed, own.test_feeds
        blobs = own.blobs
        self._blobs = blobs.of_layer
        self._require_room()
        history = named_history(caffe_state, blobs, rule) if caffe_state else {}
        self._batch = self._feed.batch_size * rule.iter_size
        self._sync = synced_engine(
            own.nets, rule, resources, comm, options.sync, options.blocks, self._batch
        )
        self._engine = self._sync.engine
        self._state = TrainingState(self._solver, self._sync, seed)
        if checkpoint:
            self._state.resume(checkpoint)
        elif caffe_state:
            warn_of_other_schedule(caffe_state, self._solver)
            self._state.resume_at(caffe_state.iteration, history)
        self._sync.start()
        self._result = RunResult(self._iteration(comm.allgather(self._state.steps)))
        self._result.snapshot = str(options.snapshot) if options.snapshot else None
        self._losses = deque[float](maxlen=self._solver.average_loss)
        self._meter = ThroughputMeter(comm)

    def train(self) -> RunResult:
        """SIGINT and SIGTERM save and stop at the ranks' next sync. SIGHUP only saves."""
        solver, result = self._solver, self._result
        with deferred_signals(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as arrived:
            if solver.test_interval and solver.test_initialization and not result.iteration:
                self._test()
            try:
                self._run_blocks(arrived)
            except TrainingError as error:
                kept = f"The last good snapshot is {result.snapshot}."
                raise TrainingError(f"{error} {kept}" if result.snapshot else error) from None
        result.samples_per_second, result.communication = self._meter.figures()
        return result

    def _run_blocks(self, arrived: set[int]) -> None:
        solver, state, result = self._solver, self._state, self._result
        comm, sync = self._comm, self._sync
        local_steps = sync.local_steps(solver.max_iter)
        shortest = min(comm.allgather(local_steps))
        numbers = range(state.steps * solver.iter_size, local_steps * solver.iter_size)
        result.is_finished, signals = not any(comm.allgather(len(numbers))), set[int]()
        if result.is_finished and solver.snapshot_after_train and not result.snapshot:
            self._snapshot()
        with closing(self._feed.stream(numbers)) as batches:
            while not result.is_finished and signals <= {signal.SIGHUP}:
                # Once any rank would finish within a block, all run to their ends and sync once.
                stop = (state.steps // sync.block + 1) * sync.block
                result.is_finished = stop >= shortest
                due = range(state.steps, local_steps if result.is_finished else stop)
                with self._meter.running(len(due) * self._batch):
                    for _ in due:
                        self._step(batches, local_steps)
                    sync.synchronise()
                    steps, seen = zip(*comm.allgather((state.steps, set(arrived))), strict=True)
                arrived -= (signals := set().union(*seen))
                before, now = result.iteration, self._iteration(steps)
                result.iteration = now
                is_final = result.is_finished and solver.snapshot_after_train
                if signals or is_final or _crosses(solver.snapshot, before, now):
                    self._snapshot()
                if signals <= {signal.SIGHUP} and _crosses(solver.test_interval, before, now):
                    self._test()

    def _step(self, batches: Iterator[Arrays], local_steps: int) -> None:
        state, stride = self._state, self._sync.iterations_per_step
        iteration, rate = state.steps * stride, state.rate
        reports = state.step(batches)
        self._losses.append(reports[LOSS])
        self._result.loss = loss = fmean(self._losses)
        if _crosses(self._solver.display, iteration - stride, iteration):
            self._log(
                f"Iteration {iteration}, loss = {loss:.6g}, lr = {rate:.6g}{_listed(reports)}"
            )
        self._progress(f"Loss {loss:.4g}", state.steps, local_steps)

    def _iteration(self, steps: Sequence[int]) -> int:
        return sum(steps) if self._sync.iterations_per_step > 1 else steps[0]

    def _test(self) -> None:
        """Ranks take the batches in turn. Each pass goes on where the last one ended."""
        comm, iteration, self._result.tests = self._comm, self._result.iteration, []
        passes = iteration // self._solver.test_interval - (not self._solver.test_initialization)
        for at, (feed, count) in enumerate(
            zip(self._test_feeds, self._solver.test_iter, strict=True)
        ):
            numbers = range(passes * count, (passes + 1) * count)[comm.rank :: comm.size]
            own = [
                {name: float(x.mean()) for name, x in self._engine.test(at, batch).items()}
                for batch in feed.stream(numbers)
            ]
            every = [reports for part in comm.allgather(own) for reports in part]
            means = {name: fmean(reports[name] for reports in every) for name in every[0]}
            self._log(f"Iteration {iteration}, test net {at}{_listed(means, with_loss=True)}")
            self._result.tests.append(
                {k.removeprefix(REPORT): x for k, x in means.items() if k != LOSS}
            )

    @property
    def _is_hdf5(self) -> bool:
        return enum_name(self._solver, "snapshot_format") == "HDF5"

    def _require_room(self) -> None:
        """Before training, since a snapshot that cannot be read would lose all of it."""
        shapes = [shape for x in self._layers for _, shape in self._blobs.get(x.name, ())]
        nbytes = 4 * sum(map(math.prod, shapes))
        if nbytes > MESSAGE_BYTES and not self._is_hdf5:
            raise UsageError(
                f"{self._file.path}: the weights take {nbytes / 2**30:.1f} GiB, and a .caffemodel "
                "holds less than 2. Set snapshot_format: HDF5."
            )

    def _snapshot(self) -> None:
        self._state.require_finite()
        stem = f"{self._file.prefix}_iter_{self._result.iteration}"
        suffix = ".caffemodel.h5" if self._is_hdf5 else ".caffemodel"
        if self._comm.rank == 0:
            stem = free_stem(stem, suffix)

        def blobs_of(layer: str) -> list[Array]:
            own = self._blobs.get(layer, ())
            return [self._engine.read(WEIGHTS + name).reshape(shape) for name, shape in own]

        weights, checkpoint = Path(stem + suffix), f"{stem}.solverstate"
        if self._comm.rank == 0 and self._is_hdf5:
            write_hdf5(weights, self._layers, blobs_of)
        elif self._comm.rank == 0:
            write_caffemodel(weights, self._file.training.name, self._layers, blobs_of)
        self._state.save(Path(checkpoint))
        self._result.snapshot = checkpoint
        self._log(f"Wrote {weights} and {checkpoint}")


def _read_snapshot(path: Path | None) -> tuple[Checkpoint | None, SolverState | None]:
    """Ours, or else Caffe's."""
    if path is None:
        return None, None
    return (Checkpoint.read(path), None) if is_checkpoint(path) else (None, SolverState.read(path))


def _crosses(interval: int, before: int, now: int) -> bool:
    """Whether a multiple of the interval lies after `before`, and up to `now`."""
    return bool(interval) and before // interval < now // interval


def _listed(reports: Mapping[str, float], with_loss: bool = False) -> str:
    own = ((name.removeprefix(REPORT), x) for name, x in reports.items() if name != LOSS)
    return "".join(f", {name} = {x:.6g}" for name, x in own if with_loss or name != LOSS)
