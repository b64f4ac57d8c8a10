"""How the ranks' gradients reach each other: through the host, or from GPU to GPU by NCCL.

A dense gradient is averaged. An embedding's is the rows that each rank used, which all get.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from layoutc.ir import Array
from layoutc.runtime.state import Stateful
from layoutc.train.communicator import Communicator
from layoutc.train.graphs import sender_of
from layoutc.train.nccl import Nccl


class FlatBuffer:
    """Pieces of state end to end, as they are stored, so that one message carries them all."""

    def __init__(self, library: Stateful, names: Sequence[str]) -> None:
        self._library = library
        self._shapes = {name: library.state[name].shape for name in names}
        self.size = sum(map(math.prod, self._shapes.values()))

    def parts(self, flat: Array) -> Iterator[tuple[str, Array]]:
        start = 0
        for name, shape in self._shapes.items():
            yield name, flat[start : (start := start + math.prod(shape))].reshape(shape)

    def read(self) -> Array:
        flat = np.empty(self.size, np.float32)
        for name, part in self.parts(flat):
            self._library.read(name, part)
        return flat

    def write(self, flat: Array) -> None:
        for name, part in self.parts(flat):
            self._library.write(name, part)

    def average(self, comm: Communicator) -> None:
        comm.allreduce(flat := self.read())
        self.write(np.divide(flat, comm.size, out=flat))


class GradientExchange:
    """This base class exchanges nothing, and serves a rank that updates by itself."""

    def start(self, names: Sequence[str]) -> None:
        """These gradients are whole, though the backward pass goes on."""

    def finish(self) -> None:
        """The backward pass has ended, and the update is next."""


class HostExchange(GradientExchange):
    """By MPI, once the backward pass has ended."""

    def __init__(self, library: Stateful, names: Sequence[str], comm: Communicator) -> None:
        self._library, self._comm = library, comm
        self._senders = {name: rank for name in names if (rank := sender_of(name)) is not None}
        self._averaged = FlatBuffer(library, [x for x in names if x not in self._senders])

    def finish(self) -> None:
        self._averaged.average(self._comm)
        for name, sender in self._senders.items():
            tensor, is_own = self._library.state[name], sender == self._comm.rank
            rows = self._library.read(name) if is_own else np.empty(tensor.shape, tensor.dtype)
            self._comm.broadcast(rows, sender)
            if not is_own:
                self._library.write(name, rows)


class NcclExchange(GradientExchange):
    """On a stream of its own, beside the rest of the backward pass.

    Every rank must start its collectives in one order. Ranks whose GPUs differ may end their
    gradients in others, so each waits until those before it in `names` are whole.
    """

    def __init__(
        self, library: Stateful, names: Sequence[str], comm: Communicator, nccl: Nccl
    ) -> None:
        self._library, self._comm, self._nccl, self._names = library, comm, nccl, names
        self._started, self._whole = 0, set[str]()

    def start(self, names: Sequence[str]) -> None:
        self._whole.update(names)
        with self._nccl.group():
            while self._started < len(self._names) and self._is_ready(self._names[self._started]):
                self._enqueue(self._names[self._started])
                self._started += 1

    def finish(self) -> None:
        self.start(self._names)
        with self._comm.timed():
            self._nccl.wait()
        self._started, self._whole = 0, set()

    def _is_ready(self, name: str) -> bool:
        return name in self._whole or sender_of(name) not in (None, self._comm.rank)

    def _enqueue(self, name: str) -> None:
        tensor, address = self._library.state[name], self._library.address(name)
        if (sender := sender_of(name)) is None:
            self._nccl.average(address, math.prod(tensor.shape))
        else:
            self._nccl.broadcast(address, math.prod(tensor.shape) * tensor.dtype.itemsize, sender)
