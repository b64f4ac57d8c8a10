"""The processes that train together."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from layoutc.errors import BuildError
from layoutc.ir import Array
from layoutc.optional import needing

T = TypeVar("T")

_SIZE_VARIABLES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
_SPIN_SECONDS, _NAP_SECONDS = 2e-4, 1e-4
_PIECE = 1 << 24  # elements; MPI counts them, and often their bytes, in 31 bits


def launched_ranks() -> int:
    """How many processes a launcher has started, without loading MPI."""
    return max(int(os.environ.get(name, 1)) for name in _SIZE_VARIABLES)


class Communicator:
    """The collectives among the ranks that train together. This base class is a process alone.

    `seconds` is the time spent in them, waiting included.
    """

    rank, size = 0, 1
    local_rank, local_size, local_cpus = (
        0,
        1,
        1,
    )  # among the ranks on this machine, and the CPUs of them all
    seconds = 0.0

    def allreduce(self, array: Array) -> None:
        """Sum a contiguous array over the ranks, in place."""

    def broadcast(self, array: Array, root: int) -> None:
        """Fill a contiguous array with that of one rank."""

    def allgather(self, item: T) -> list[T]:
        """Every rank's item, on every rank. It travels by pickle, so it must be small."""
        return [item]

    def gather(self, array: Array) -> list[Array]:
        """Every rank's array, all of one shape, on rank 0. The others get nothing."""
        return [array]

    def abort(self, status: int) -> None:
        """End every rank, since they would wait for this one."""

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


class MpiCommunicator(Communicator):
    """All the ranks that mpiexec has started."""

    def __init__(self) -> None:
        try:
            self._mpi: Any = needing("mpi4py.MPI", "--sync")
        except RuntimeError as error:  # mpi4py is there, and no MPI library
            raise BuildError(f"cannot load MPI: {error}. Run `pip install mpi4py mpich`.") from None
        self._world = world = self._mpi.COMM_WORLD
        self.rank, self.size = world.rank, world.size
        machine = world.Split_type(self._mpi.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = machine.rank, machine.size
        self.local_cpus = len(set().union(*machine.allgather(os.sched_getaffinity(0))))
        if self.size < launched_ranks():
            raise BuildError(
                "the launcher is of another MPI than the library. Use its own mpiexec."
            )

    def allreduce(self, array: Array) -> None:
        with self._after_barrier():
            for piece in _pieces(array):
                self._world.Allreduce(self._mpi.IN_PLACE, piece)

    def broadcast(self, array: Array, root: int) -> None:
        with self._after_barrier():
            for piece in _pieces(array):
                self._world.Bcast(piece, root)

    def allgather(self, item: T) -> list[T]:
        with self._after_barrier():
            return list(self._world.allgather(item))

    def gather(self, array: Array) -> list[Array]:
        own = np.asarray(array, order="C")
        with self._after_barrier():
            if self.rank:
                for piece in _pieces(own):
                    self._world.Send(piece, dest=0)
                return []
            others = [np.empty_like(own) for _ in range(1, self.size)]
            for rank, other in enumerate(others, 1):
                for piece in _pieces(other):
                    self._world.Recv(piece, source=rank)
            return [own, *others]

    def abort(self, status: int) -> None:
        if self.size > 1:
            self._world.Abort(status)

    @contextmanager
    def _after_barrier(self) -> Iterator[None]:
        """MPI spins while it waits, which would slow down a late rank that shares the CPU."""
        with self.timed():
            started, barrier = time.perf_counter(), self._world.Ibarrier()
            while not barrier.Test():
                if time.perf_counter() > started + _SPIN_SECONDS:
                    time.sleep(_NAP_SECONDS)
            yield


def abort_on_uncaught_errors(comm: Communicator) -> None:
    """At its exit a rank would wait for the others, while they wait for it."""
    report = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        report(kind, error, trace)
        sys.stderr.flush()
        comm.abort(1)

    if comm.size > 1:
        sys.excepthook = abort


def _pieces(array: Array) -> list[Array]:
    """Views of a contiguous array, each small enough for one message."""
    return np.split(array.reshape(-1), range(_PIECE, array.size, _PIECE))
