"""How ranks keep their models together."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from layoutc.ir import Array
from layoutc.train.communicator import Communicator
from layoutc.train.engine import Engine
from layoutc.train.graphs import slot_of
from layoutc.train.rules import MOMENTUM

_BLOCK_ITERATIONS = 100
_SAFE_GAIN = 1.5
_FILTER = "block"


class FlatBuffer:
    """Pieces of state end to end, as they are stored, so that one message carries them all."""

    def __init__(self, engine: Engine, names: Sequence[str]) -> None:
        self._library = engine.library
        self._shapes = {name: engine.library.state[name].shape for name in names}
        self.size = sum(map(math.prod, self._shapes.values()))

    def parts(self, flat: Array) -> Iterator[tuple[str, Array]]:
        start = 0
        for name, shape in self._shapes.items():
            yield name, flat[start : (start := start + math.prod(shape))].reshape(shape)

    def read(self) -> Array:
        flat = np.empty(self.size, np.float32)
        for name, part in self.parts(flat):
            part[...] = self._library.read(name)
        return flat

    def write(self, flat: Array) -> None:
        for name, part in self.parts(flat):
            self._library.write(name, part)

    def average(self, comm: Communicator) -> None:
        comm.allreduce(flat := self.read())
        self.write(np.divide(flat, comm.size, out=flat))


class Sync:
    """A way to keep the ranks' models together, with a sync after every `block` of steps.

    This base class does nothing, and serves a process alone.
    """

    name: ClassVar[str] = "none"
    block = 1
    iterations_per_step = 1

    def __init__(self, engine: Engine, comm: Communicator) -> None:
        self.engine, self.comm = engine, comm

    def local_steps(self, iterations: int) -> int:
        """The steps that this rank takes, of a run of so many iterations."""
        return len(
            range(self.comm.rank % self.iterations_per_step, iterations, self.iterations_per_step)
        )

    def start(self) -> None:
        """Once the engine has the weights to start from."""

    def before_update(self) -> None: ...

    def synchronise(self) -> None: ...

    @property
    def settings(self) -> dict[str, object]:
        """What a resumed run must repeat."""
        return {}

    @property
    def local_state(self) -> Sequence[str]:
        """The engine's state that still differs between ranks after a sync."""
        return []

    @property
    def arrays(self) -> Mapping[str, Array]:
        """Its own state, as views that a checkpoint reads or fills."""
        return {}


class Allreduce(Sync):
    """Synchronous data parallelism: gradients and statistics are averaged before each update."""

    name = "allreduce"

    def __init__(self, engine: Engine, comm: Communicator) -> None:
        super().__init__(engine, comm)
        self._averaged = FlatBuffer(engine, [*engine.gradients, *engine.statistics])

    def before_update(self) -> None:
        self._averaged.average(self.comm)


@dataclass(frozen=True)
class BlockSettings:
    """The options of BMUF. `size` and `time_constant` count samples over all ranks."""

    size: int | None = None
    momentum: float | None = None
    time_constant: float | None = None
    rate: float = 1
    nesterov: bool = False
    keep_momentum: bool = False


class BlockMomentum(Sync):
    """Blockwise model-update filtering (Chen and Huo, 2016), in CNTK's form."""

    name = "bmuf"

    def __init__(
        self, engine: Engine, comm: Communicator, settings: BlockSettings, batch: int
    ) -> None:
        super().__init__(engine, comm)
        samples = sum(comm.allgather(batch))
        self.block = max(round(settings.size / samples), 1) if settings.size else _BLOCK_ITERATIONS
        self.iterations_per_step, self._settings = comm.size, settings
        self.momentum = 1 - 1 / comm.size if settings.momentum is None else settings.momentum
        if settings.time_constant:
            self.momentum = math.exp(-self.block * samples / settings.time_constant)
        if (gain := comm.size * (1 - self.momentum) * settings.rate) > _SAFE_GAIN and not comm.rank:
            warnings.warn(
                f"ranks × (1 − block momentum) × block rate is {gain:.2g}, and well above 1 "
                "training may diverge. Raise the block momentum.",
                stacklevel=2,
            )
        self._weights, self._statistics = (
            FlatBuffer(engine, engine.learned),
            FlatBuffer(engine, engine.statistics),
        )
        self._filtered = np.zeros(self._weights.size, np.float32)

    def start(self) -> None:
        self._common = self._weights.read()

    def synchronise(self) -> None:
        settings, common, filtered = self._settings, self._common, self._filtered
        self.comm.allreduce(change := common - self._weights.read())
        filtered *= self.momentum
        filtered += (1 - self.momentum) * settings.rate * change
        common -= filtered
        if settings.nesterov:
            common -= self.momentum * filtered
        self._weights.write(common)
        self._statistics.average(self.comm)
        if not settings.keep_momentum and MOMENTUM in self.engine.rule.slots:
            self.engine.clear([slot_of(MOMENTUM, name) for name in self.engine.learned])

    @property
    def settings(self) -> dict[str, object]:
        return {
            "steps a block": self.block,
            "--block-momentum": round(self.momentum, 9),
            "--block-lr": self._settings.rate,
            "--nesterov": self._settings.nesterov,
            "--keep-momentum": self._settings.keep_momentum,
        }

    @property
    def local_state(self) -> Sequence[str]:
        return self.engine.history

    @property
    def arrays(self) -> Mapping[str, Array]:
        parts = self._weights.parts(self._filtered)
        return {slot_of(_FILTER, name): self.engine.as_logical(name, x) for name, x in parts}
