"""Measuring how fast the ranks train."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from layoutc.train.communicator import Communicator


class ThroughputMeter:
    """Counts the samples and seconds of training, and the seconds of communication in them."""

    def __init__(self, comm: Communicator) -> None:
        self._comm, self._samples, self._seconds, self._communicating = comm, 0, 0.0, 0.0

    @contextmanager
    def running(self, samples: int) -> Iterator[None]:
        started, communicated = time.perf_counter(), self._comm.seconds
        yield
        self._samples += samples
        self._seconds += time.perf_counter() - started
        self._communicating += self._comm.seconds - communicated

    def figures(self) -> tuple[float, float]:
        """Samples a second over all ranks, and the share of time spent in communication."""
        samples, seconds, communicating = np.sum(
            self._comm.allgather((self._samples, self._seconds, self._communicating)), 0
        )
        if not seconds:
            return 0, 0
        return float(samples * self._comm.size / seconds), float(communicating / seconds)
