"""Running cases against the clock: many are made ready at once, and take the GPU in turn."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.gpu.cases import Case, Outcome, Skipped
from bench.gpu.isolation import Failed, isolated
from bench.gpu.measure import Machine, measure, require_peer
from bench.gpu.results import Results
from layoutc.errors import BuildError

_WORKER_BYTES = 5 << 30  # compiling VGG-19 takes over 4
# Seconds for one step on the GPU, beyond which it counts as hung.
_LIMITS = {"kernels": 15, "corpus": 15, "layoutc": 20, "cuDNN": 60, "TensorRT": 300}
_STANDIN_SLOWNESS = 20


def worker_count() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(len(os.sched_getaffinity(0)), memory // _WORKER_BYTES), 1)


def load_standin() -> Any:
    """As a Hopper, which runs every kernel."""
    driver = import_module("tests.standin").driver()
    driver.settings.capability = 90
    return driver


@dataclass
class Session:
    """The cases' files are in the `folder`, or `build` makes them there within so many seconds."""

    folder: Path
    machine: Machine
    results: Results
    deadline: float  # by `time.monotonic`
    build: Callable[[Case, float], None] | None = None
    loads_standin: bool = False
    _gpu: threading.Lock = field(default_factory=threading.Lock)

    def run(self, cases: Sequence[Case]) -> None:
        pool = ThreadPoolExecutor(worker_count())
        try:
            list(pool.map(self._settle, cases))
        finally:
            self.deadline = 0  # after Ctrl-C, nothing more starts
            pool.shutdown(cancel_futures=True)

    def _settle(self, case: Case) -> None:
        try:
            self._attempt(case)
            status, reason = "wrong" if self.results[case].get("wrong") else "done", ""
        except Skipped as skipped:
            status, reason = "skipped", str(skipped)
        except Failed as failure:
            status, reason = "failed", str(failure)
        except TimeoutError:
            status, reason = ("failed", "it hung") if self._seconds_left > 0 else ("late", "")
        self.results.finish(case, status, reason)
        if self.build:
            case.file(self.folder, ".so").unlink(missing_ok=True)

    def _attempt(self, case: Case) -> None:
        if case.is_peer:
            require_peer(case, self.machine)
        if self._seconds_left <= 0:
            raise TimeoutError
        if self.build:
            self.build(case, self._seconds_left)
        limit = _LIMITS[case.kind] * (_STANDIN_SLOWNESS if self.machine.is_standin else 1)
        work = partial(_measured, self.loads_standin, case, self.folder, self.machine)
        # The lock outlasts the process, so that the next case never shares the GPU with a hung one.
        with ExitStack() as turn, isolated(multiprocessing.get_context("spawn"), work) as advance:
            advance(self._seconds_left)
            turn.enter_context(self._gpu)
            while (outcome := advance(min(limit, self._seconds_left))) is not None:
                self.results.update(case, outcome)

    @property
    def _seconds_left(self) -> float:
        return self.deadline - time.monotonic()


def _measured(loads_standin: bool, case: Case, folder: Path, machine: Machine) -> Iterator[Outcome]:
    standin = load_standin() if loads_standin else None
    try:
        yield from measure(case, folder, machine)
    except BuildError as error:
        if standin and (why := standin.take_errors()):
            raise BuildError(why) from error
        raise
