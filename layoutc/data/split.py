"""Running each batch on several devices at once, as Caffe con Troll does."""

import itertools
import queue
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np

from layoutc.data.devices import CPU, Libraries, Shares
from layoutc.data.transform import Array
from layoutc.errors import UsageError
from layoutc.runtime import Model
from layoutc.runtime.manifest import read_manifest
from layoutc.runtime.signature import Signature
from layoutc.runtime.tensors import Tensor
from layoutc.runtime.timing import sample_inputs, time_runs

Arrays = Mapping[str, Array]

_CONTEXTS_PER_GPU = 2  # one copies while the other computes
_MEASURING_SECONDS = 0.3


class Device:
    """The CPU or one GPU, with the contexts and threads that run a library on it."""

    def __init__(self, name: str, library: Path, threads: int | None) -> None:
        count, gpu = (1, 0) if name == CPU else (_CONTEXTS_PER_GPU, int(name.partition(":")[2]))
        self.contexts = [Model(library, threads=threads, device=gpu) for _ in range(count)]
        self.largest_plan = read_manifest(library).entries[-1].batch
        self.workers = ThreadPoolExecutor(count, f"layoutc-{name}")
        # The context that was used last comes first, so a second arena is made only when needed.
        self._idle = queue.LifoQueue[Model]()
        for context in self.contexts:
            self._idle.put(context)

    def run(self, inputs: Arrays) -> Arrays:
        context = self._idle.get()
        try:
            return context.run(inputs)
        finally:
            self._idle.put(context)

    def throughput(self) -> float:
        inputs = sample_inputs(self.contexts[0], self.largest_plan)
        times = time_runs(lambda: self.run(inputs), _MEASURING_SECONDS, warm_up=1, fewest=2)
        return self.largest_plan / statistics.median(times)


class Split:
    """Devices that each run a share of every batch. `shares` add up to 1."""

    def __init__(self, libraries: Libraries, shares: Shares, threads: int | None = None) -> None:
        if len(shares) > 1 and (reason := libraries.manifest.why_fixed):
            raise UsageError(f"a batch cannot be split over devices, since {reason}")
        self._devices = {x: Device(x, libraries.for_device(x), threads) for x in shares}
        self.signature = Signature.of(libraries.manifest)
        weights = {name: share or 1 for name, share in shares.items()}
        if len(shares) > 1 and None in shares.values():
            # All at once, as they will run: GPUs keep some of the CPU busy.
            rates = {name: x.workers.submit(x.throughput) for name, x in self._devices.items()}
            weights = {name: rate.result() for name, rate in rates.items()}
        self.shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for device in self._devices.values():
            device.workers.shutdown(cancel_futures=True)

    def batch_size(self, least: int) -> int:
        """One at which the device with the most work fills its largest plan without a remainder."""
        name = max(self.shares, key=self.shares.__getitem__)
        plan, share = self._devices[name].largest_plan, self.shares[name]
        return int(max(round(least * share / plan), 1) * plan / share)

    def sample_inputs(self, batch: int) -> Arrays:
        return sample_inputs(next(iter(self._devices.values())).contexts[0], batch)

    def map(self, batches: Iterable[Arrays]) -> Iterator[Arrays]:
        """In order. The next batch starts before one is awaited, so that no device idles."""
        running = deque[list[Future[Arrays]]]()
        for inputs in batches:
            running.append(self._started(inputs))
            if len(running) > 1:
                yield self._joined(running.popleft())
        yield from map(self._joined, running)

    def _started(self, inputs: Arrays) -> list[Future[Arrays]]:
        tensors, count = self.signature.inputs, self.signature.batch_of(inputs)
        ends = [round(count * share) for share in itertools.accumulate(self.shares.values())]
        spans = itertools.pairwise([0, *ends])
        return [
            device.workers.submit(
                device.run, {k: _cut(x, tensors.get(k), span) for k, x in inputs.items()}
            )
            for device, span in zip(self._devices.values(), spans, strict=True)
            if span[0] < span[1] or not count
        ]

    def _joined(self, futures: list[Future[Arrays]]) -> Arrays:
        first, *rest = (future.result() for future in futures)
        return {
            name: np.concatenate([part[name] for part in (first, *rest)], tensor.batch_axis)
            if rest and tensor.batch_axis is not None
            else first[name]
            for name, tensor in self.signature.outputs.items()
        }


def _cut(array: Array, tensor: Tensor | None, span: tuple[int, int]) -> Array:
    if not tensor or tensor.batch_axis is None:
        return array
    return array[(slice(None),) * tensor.batch_axis + (slice(*span),)]
