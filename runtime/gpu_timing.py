"""Timing whole runs on a GPU by its own clock, with the tensors already there."""

import ctypes
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.runtime.gpu import CudaDevice
from layoutc.runtime.model import Model

_DEFAULT_STREAM = None
_BURST_SECONDS = 0.005  # far above the clock's resolution, which is about a microsecond
_WARM_UP_SHARE = 0.2  # an idle GPU needs tens of milliseconds to raise its clocks


class Stopwatch:
    """Two events on the default stream, and device memory, which last as long as the `stack`."""

    def __init__(self, device: CudaDevice, stack: ExitStack) -> None:
        self.device, self._stack = device, stack
        self._start, self._stop = c_void_p(), c_void_p()
        stack.enter_context(device.current())
        for event in (self._start, self._stop):
            device.call("cuEventCreate", byref(event), 0)
            stack.callback(device.release, "cuEventDestroy_v2", event)

    def allocate(self, nbytes: int) -> int:
        address = c_void_p()
        self.device.call("cuMemAlloc_v2", byref(address), c_size_t(max(nbytes, 1)))
        self._stack.callback(self.device.release, "cuMemFree_v2", address)
        return address.value or 0

    def upload(self, array: NDArray[Any]) -> int:
        address, source = self.allocate(array.nbytes), c_void_p(array.ctypes.data)
        if array.nbytes:
            size = c_size_t(array.nbytes)
            self.device.call("cuMemcpyAsync", c_void_p(address), source, size, _DEFAULT_STREAM)
            self.device.call("cuStreamSynchronize", _DEFAULT_STREAM)
        return address

    def times(self, enqueue: Callable[[], object], seconds: float, fewest: int = 5) -> list[float]:
        """The milliseconds of a run in each of many bursts, for about so many seconds.

        `enqueue` puts one run on the default stream.
        """
        self._burst(enqueue, 0)  # a first run may record or upload its graph
        started = time.perf_counter()
        self._burst(enqueue, 0)
        repeats = math.ceil(_BURST_SECONDS / (time.perf_counter() - started))
        while time.perf_counter() < started + _WARM_UP_SHARE * seconds:
            self._burst(enqueue, repeats)
        times: list[float] = []
        while time.perf_counter() < started + seconds or len(times) < fewest:
            times.append(self._burst(enqueue, repeats) / repeats)
        return times

    def _burst(self, enqueue: Callable[[], object], repeats: int) -> float:
        """One run more goes first, so that the clock does not start on an idle GPU."""
        call, elapsed = self.device.call, ctypes.c_float()
        enqueue()
        call("cuEventRecord", self._start, _DEFAULT_STREAM)
        for _ in range(repeats):
            enqueue()
        call("cuEventRecord", self._stop, _DEFAULT_STREAM)
        call("cuEventSynchronize", self._stop)
        call("cuEventElapsedTime", byref(elapsed), self._start, self._stop)
        return elapsed.value


@contextmanager
def stopwatch(device: int) -> Iterator[Stopwatch]:
    with ExitStack() as stack:
        yield Stopwatch(CudaDevice(device), stack)


class TimedModel(Model):
    """A loaded library for CUDA, which can also time itself."""

    def __init__(self, path: str | os.PathLike[str], device: int = 0) -> None:
        super().__init__(path, device=device)
        self._ordinal = device

    def times(
        self, inputs: Mapping[str, NDArray[Any]], seconds: float, fewest: int = 5
    ) -> list[float]:
        """As `Stopwatch.times`, for runs through the C API between arrays on the GPU."""
        self.run(inputs)  # which refuses what does not fit
        with stopwatch(self._ordinal) as watch:
            enqueue = self._resident_run(watch, inputs)
            try:
                times = watch.times(enqueue, seconds, fewest)
            finally:  # before the arrays are freed
                status = self._c["wait"](self._created())
        self._check(status)
        return times

    def _resident_run(
        self, watch: Stopwatch, inputs: Mapping[str, NDArray[Any]]
    ) -> Callable[[], None]:
        is_sized, signature = self._manifest.is_sized, self._signature
        if is_sized:
            signature = self._signature_for(inputs)
        else:
            signature = signature.at_batch(signature.batch_of(inputs))
        read = [
            watch.upload(np.require(inputs[name], x.dtype, "C"))
            for name, x in signature.inputs.items()
        ]
        written = [
            watch.allocate(math.prod(x.shape) * x.dtype.itemsize)
            for x in signature.outputs.values()
        ]
        pointers = [[self._ffi.cast(self._address, x) for x in own] for own in (read, written)]
        function, arguments = self._c["enqueue"], [signature.batch, *pointers]
        if is_sized:
            function = self._c["enqueue_shaped"]
            arguments = [self._shapes.inputs, *pointers, self._shapes.outputs]
        context, stream = self._created(), self._ffi.NULL
        return lambda: self._check(function(context, *arguments, stream))
