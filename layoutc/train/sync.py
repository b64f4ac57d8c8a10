"""How ranks keep their models together."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

import numpy as np

from layoutc.errors import UsageError
from layoutc.ir import Array
from layoutc.placement.compiler import PlacedCompiler
from layoutc.train.communicator import Communicator
from layoutc.train.engine import Engine
from layoutc.train.entry_points import Nets
from layoutc.train.exchange import FlatBuffer, HostExchange, NcclExchange
from layoutc.train.graphs import GradientSharing
from layoutc.train.nccl import Nccl
from layoutc.train.resources import Resources
from layoutc.train.rules import MOMENTUM, UpdateRule
from layoutc.train.storage import slot_of

_BLOCK_ITERATIONS = 100
_SAFE_GAIN = 1.5
_FILTER = "block"


SyncName = Literal["allreduce", "bmuf"]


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

    def __init__(self, engine: Engine, comm: Communicator, nccl: Nccl | None = None) -> None:
        super().__init__(engine, comm)
        library, names = engine.library, [*engine.gradients, *engine.statistics]
        shapes = [(name, library.state[name].shape) for name in names]
        if any(own != shapes for own in comm.allgather(shapes)):
            raise UsageError("the ranks differ in their models, or in the batch of an embedding")
        engine.exchange = (
            NcclExchange(library, names, comm, nccl) if nccl else HostExchange(library, names, comm)
        )

    @property
    def local_state(self) -> Sequence[str]:
        return self.engine.carried


@dataclass(frozen=True)
class BlockSettings:
    """The options of BMUF. `size` and `time_constant` count samples over all ranks."""

    size: int | None = None
    momentum: float | None = None
    time_constant: float | None = None
    rate: float = 1
    nesterov: bool = False
    keep_momentum: bool = False

    def require_fit(self, sync: str | None) -> None:
        for is_wrong, problem in (
            (sync not in (None, *get_args(SyncName)), f"sync is allreduce or bmuf, not {sync!r}"),
            (sync != "bmuf" and self != BlockSettings(), "the block options need --sync bmuf"),
            (
                self.momentum is not None and self.time_constant,
                "give --block-momentum or --block-time-constant, not both",
            ),
            (not 0 <= (self.momentum or 0) < 1, "the block momentum is at least 0 and below 1"),
            (
                min(self.size or 0, self.time_constant or 0, self.rate) < 0,
                "no block option can be negative",
            ),
        ):
            if is_wrong:
                raise UsageError(problem)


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
        self._weights = FlatBuffer(engine.library, engine.learned)
        self._statistics = FlatBuffer(engine.library, engine.statistics)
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
        return [*self.engine.history, *self.engine.carried]

    @property
    def arrays(self) -> Mapping[str, Array]:
        parts = self._weights.parts(self._filtered)
        return {slot_of(_FILTER, name): self.engine.as_logical(name, x) for name, x in parts}


def synced_engine(
    nets: Nets,
    rule: UpdateRule,
    resources: Resources,
    comm: Communicator,
    name: SyncName | None,
    blocks: BlockSettings,
    batch: int,
) -> Sync:
    """Every rank calls it. `batch` is the samples of its step."""
    if name and isinstance(resources.compiler, PlacedCompiler):
        raise UsageError("placed layers train in one process, so they take no --sync")
    if name == "allreduce":
        nccl = Nccl.among(comm, resources.device if resources.is_one_gpu else None)
        sharing = GradientSharing(comm.rank, comm.size, overlaps=bool(nccl))
        return Allreduce(Engine(nets, rule, resources, sharing), comm, nccl)
    engine = Engine(nets, rule, resources)
    return BlockMomentum(engine, comm, blocks, batch) if name else Sync(engine, comm)
