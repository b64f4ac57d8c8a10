"""Timing each kernel of a library as it runs inside its network."""

import itertools
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.errors import UsageError
from layoutc.runtime.abi import INSTRUMENT
from layoutc.runtime.manifest import EntryRecord, Manifest
from layoutc.runtime.model import Model
from layoutc.runtime.timing import sample_inputs

_LAP = np.dtype([("is_marked", "i4"), ("count", "i4"), ("milliseconds", "f8")])  # `lc_lap`
_AVERAGING_SECONDS = 0.03
_LEAST_SHARE = 0.1  # of a lap that counts as its kernel's, whatever an event seems to cost


class Profiler(Model):
    """A loaded library for the CPU that times its kernels, on `inputs` or on made-up ones.

    With `weights` and an `arena`, kernels use those in place of the library's own.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int,
        weights: NDArray[Any] | None = None,
        arena: NDArray[Any] | None = None,
        batch: int | None = None,
        inputs: Mapping[str, NDArray[Any]] | None = None,
        entry: EntryRecord | None = None,
    ) -> None:
        super().__init__(path, threads=threads)
        self._require_native()
        assert not self._manifest.is_cuda
        plan = _plan_of(self._manifest, batch, entry)
        self.kernels = plan.kernels
        self._starts = [*itertools.accumulate((x.steps for x in self.kernels), initial=0)]
        self._stamps = np.zeros(2 * self._starts[-1] + 1, np.int64)  # and each step's total
        self._samples = inputs or sample_inputs(self, batch)
        self._results = {name: np.empty(x.shape, x.dtype) for name, x in plan.outputs.items()}
        if self._manifest.is_sized:
            self._results = {}

        symbol, ffi = f"{self._manifest.prefix}_{INSTRUMENT}", self._ffi
        self._declare(f"void {symbol}(void *, void *, void *, void *);")
        self._lent = [ffi.NULL if x is None else ffi.from_buffer(x.data) for x in (weights, arena)]
        getattr(self._library, symbol)(
            self._created(), ffi.from_buffer(self._stamps.data), *self._lent
        )

    def milliseconds(self) -> NDArray[np.float64]:
        """Run once, and give each kernel's time."""
        totals = self._stamps[self._starts[-1] :]
        totals[:] = 0
        with suppress(UsageError):  # made-up data may give a bad index, and the run goes on
            self.run(self._samples, outputs=self._results)
        if totals[1:].any():
            return np.diff(np.cumsum(totals)[self._starts]) / 1e6
        return np.diff(self._stamps[self._starts]) / 1e6

    def step_milliseconds(self) -> NDArray[np.float64]:
        """Likewise each step's, of a library whose sizes are fixed."""
        self.milliseconds()
        return np.diff(self._stamps[: self._starts[-1] + 1]) / 1e6


class GpuProfiler(Model):
    """A loaded library for CUDA that times its kernels, by events between them in one graph.

    An event holds the next kernel up for a few microseconds, which is as long as many kernels take.
    The same graph without those events shows by how much, and that is taken off.
    """

    def __init__(self, path: str | os.PathLike[str], device: int) -> None:
        super().__init__(path, device=device)
        self._require_native()
        symbol = f"{self._manifest.prefix}_{INSTRUMENT}"
        self._declare(f"void {symbol}(void *, int32_t, void *);")
        if not hasattr(self._library, symbol):
            raise UsageError(f"{path} is too old to time its kernels. Compile it again.")
        self._instrument = getattr(self._library, symbol)
        self.entries = self._manifest.entries

    def entry_for(self, batch: int, alternative: EntryRecord) -> int:
        return self.entries.index(_plan_of(self._manifest, batch, alternative))

    def milliseconds(self, entry: int, inputs: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
        """Each kernel's time. The clock ticks about once a microsecond, so runs are averaged."""
        steps = [kernel.steps for kernel in self.entries[entry].kernels]
        if not steps:
            return np.zeros(0)
        starts = [*itertools.accumulate(steps[:-1], initial=0)]
        deadline = time.perf_counter() + _AVERAGING_SECONDS
        runs: list[NDArray[np.float64]] = []
        while not runs or time.perf_counter() < deadline:
            apart, together = (self._laps(entry, inputs, marks) for marks in (starts, []))
            runs.append(np.add.reduceat(_without_events(apart, together), starts))
        outliers = len(runs) // 4
        return np.asarray(np.sort(runs, axis=0)[outliers : len(runs) - outliers].mean(axis=0))

    def _laps(
        self, entry: int, inputs: Mapping[str, NDArray[Any]], marks: list[int]
    ) -> NDArray[np.void]:
        """Run with an event before each marked step. A lap counts for the step that opens it."""
        laps = np.zeros(sum(kernel.steps for kernel in self.entries[entry].kernels), _LAP)
        laps["is_marked"][marks] = 1
        context = self._created()
        self._instrument(context, entry, self._ffi.cast(self._address, laps.ctypes.data))
        try:
            with suppress(UsageError):  # made-up data may give a bad index, and the run goes on
                self.run(inputs)
        finally:
            self._instrument(context, -1, self._ffi.NULL)
        return laps


def _without_events(apart: NDArray[np.void], together: NDArray[np.void]) -> NDArray[np.float64]:
    events = apart["count"].sum() - together["count"].sum()
    delay = apart["milliseconds"].sum() - together["milliseconds"].sum()
    each = max(delay, 0) / events if events > 0 else 0
    times = apart["milliseconds"]
    return np.asarray(np.maximum(times - each * apart["count"], _LEAST_SHARE * times))


def _plan_of(manifest: Manifest, batch: int | None, alternative: EntryRecord | None) -> EntryRecord:
    plans = {entry.batch: entry for entry in manifest.entries}
    if alternative and manifest.why_fixed:
        plans[alternative.batch] = alternative  # the one that accepts the inputs
    if not (plan := plans.get(batch or manifest.entries[0].batch)):
        raise UsageError(f"a profile is of one plan, and the library's are for {list(plans)}")
    return plan
