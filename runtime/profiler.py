"""Timing each kernel of a library as it runs inside its network."""

import itertools
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.errors import UsageError
from layoutc.runtime.abi import INSTRUMENT
from layoutc.runtime.manifest import EntryRecord
from layoutc.runtime.model import Model
from layoutc.runtime.timing import sample_inputs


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
        if self._device is not None:
            raise UsageError(
                "only libraries for the CPU are profiled. For CUDA, use Nsight Systems."
            )
        plans = {entry.batch: entry for entry in self._manifest.entries}
        if entry and self._manifest.why_fixed:
            plans[entry.batch] = entry  # the alternative that accepts the inputs
        if not (plan := plans.get(batch or self._signature.batch)):
            raise UsageError(f"a profile is of one plan, and the library's are for {list(plans)}")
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
