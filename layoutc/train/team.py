"""The processes that train together."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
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


class Team:
    """One process alone. `seconds` is the time spent talking and waiting."""

    rank, size = 0, 1
    place, neighbours, cpus = 0, 1, 1  # among the ranks on this machine, and the CPUs of them all
    seconds = 0.0

    def add_up(self, array: Array) -> None:
        """In place, on every rank."""

    def everyones(self, item: T) -> list[T]:
        """Every rank's item, on every rank. It travels by pickle, so it must be small."""
        return [item]

    def at_first_rank(self, array: Array) -> list[Array]:
        """Every rank's array, all of one shape, on rank 0. The others get nothing."""
        return [array]

    def abort(self, status: int) -> None:
        """End every rank, since they would wait for this one."""


class MpiTeam(Team):
    def __init__(self) -> None:
        try:
            self._mpi: Any = needing("mpi4py.MPI", "--sync")
        except RuntimeError as error:  # mpi4py is there, and no MPI library
            raise BuildError(f"cannot load MPI: {error}. Run `pip install mpi4py mpich`.") from None
        self._world = world = self._mpi.COMM_WORLD
        self.rank, self.size = world.rank, world.size
        machine = world.Split_type(self._mpi.COMM_TYPE_SHARED)
        self.place, self.neighbours = machine.rank, machine.size
        self.cpus = len(set().union(*machine.allgather(os.sched_getaffinity(0))))
        if self.size < launched_ranks():
            raise BuildError(
                "the launcher is of another MPI than the library. Use its own mpiexec."
            )

    def add_up(self, array: Array) -> None:
        with self._gathered():
            for piece in _pieces(array):
                self._world.Allreduce(self._mpi.IN_PLACE, piece)

    def everyones(self, item: T) -> list[T]:
        with self._gathered():
            return list(self._world.allgather(item))

    def at_first_rank(self, array: Array) -> list[Array]:
        own = np.asarray(array, order="C")
        with self._gathered():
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
    def _gathered(self) -> Iterator[None]:
        """MPI spins while it waits, which would slow down a late rank that shares the CPU."""
        started, barrier = time.perf_counter(), self._world.Ibarrier()
        while not barrier.Test():
            if time.perf_counter() > started + _SPIN_SECONDS:
                time.sleep(_NAP_SECONDS)
        yield
        self.seconds += time.perf_counter() - started


def _pieces(array: Array) -> list[Array]:
    """Views of a contiguous array, each small enough for one message."""
    return np.split(array.reshape(-1), range(_PIECE, array.size, _PIECE))


class Clock:
    def __init__(self, team: Team) -> None:
        self._team, self._samples, self._seconds, self._talking = team, 0, 0.0, 0.0

    @contextmanager
    def running(self, samples: int) -> Iterator[None]:
        started, talked = time.perf_counter(), self._team.seconds
        yield
        self._samples += samples
        self._seconds += time.perf_counter() - started
        self._talking += self._team.seconds - talked

    def figures(self) -> tuple[float, float]:
        """Samples a second over all ranks, and the share of time that they talk or wait."""
        samples, seconds, talking = np.sum(
            self._team.everyones((self._samples, self._seconds, self._talking)), 0
        )
        return (
            (float(samples * self._team.size / seconds), float(talking / seconds))
            if seconds
            else (0, 0)
        )
