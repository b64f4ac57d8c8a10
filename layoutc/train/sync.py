"""How ranks keep their models together."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from layoutc.ir import Array
from layoutc.train.graphs import slot_of
from layoutc.train.learner import Learner
from layoutc.train.rules import MOMENTUM
from layoutc.train.team import Team

_BLOCK_ITERATIONS = 100
_SAFE_GAIN = 1.5
_FILTER = "block"


class Flat:
    """Pieces of state end to end, as they are stored, so that one message carries them all."""

    def __init__(self, learner: Learner, names: Sequence[str]) -> None:
        self._library = learner.library
        self._shapes = {name: learner.library.state[name].shape for name in names}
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

    def average(self, team: Team) -> None:
        team.add_up(flat := self.read())
        self.write(np.divide(flat, team.size, out=flat))


class Sync:
    """None, for a process alone. Ranks meet after every `block` of steps."""

    name: ClassVar[str] = "none"
    block = 1
    iterations_per_step = 1

    def __init__(self, learner: Learner, team: Team) -> None:
        self.learner, self.team = learner, team

    def share(self, iterations: int) -> int:
        """This rank's steps."""
        return len(
            range(self.team.rank % self.iterations_per_step, iterations, self.iterations_per_step)
        )

    def start(self) -> None:
        """Once the learner has the weights to start from."""

    def before_update(self) -> None: ...

    def meet(self) -> None: ...

    @property
    def settings(self) -> dict[str, object]:
        """What a resumed run must repeat."""
        return {}

    @property
    def own_state(self) -> Sequence[str]:
        """The learner's state that differs between ranks when they have met."""
        return []

    @property
    def arrays(self) -> Mapping[str, Array]:
        """Its own state, as views that a checkpoint reads or fills."""
        return {}


class Allreduce(Sync):
    name = "allreduce"

    def __init__(self, learner: Learner, team: Team) -> None:
        super().__init__(learner, team)
        self._averaged = Flat(learner, [*learner.gradients, *learner.statistics])

    def before_update(self) -> None:
        self._averaged.average(self.team)


@dataclass(frozen=True)
class BlockSettings:
    """`size` and `time_constant` count samples over all ranks."""

    size: int | None = None
    momentum: float | None = None
    time_constant: float | None = None
    rate: float = 1
    nesterov: bool = False
    keep_momentum: bool = False


class BlockMomentum(Sync):
    """Blockwise model-update filtering (Chen and Huo, 2016), in CNTK's form."""

    name = "bmuf"

    def __init__(self, learner: Learner, team: Team, settings: BlockSettings, batch: int) -> None:
        super().__init__(learner, team)
        samples = sum(team.everyones(batch))
        self.block = max(round(settings.size / samples), 1) if settings.size else _BLOCK_ITERATIONS
        self.iterations_per_step, self._settings = team.size, settings
        self.momentum = 1 - 1 / team.size if settings.momentum is None else settings.momentum
        if settings.time_constant:
            self.momentum = math.exp(-self.block * samples / settings.time_constant)
        if (gain := team.size * (1 - self.momentum) * settings.rate) > _SAFE_GAIN and not team.rank:
            warnings.warn(
                f"ranks × (1 − block momentum) × block rate is {gain:.2g}, and well above 1 "
                "training may diverge. Raise the block momentum.",
                stacklevel=2,
            )
        self._weights, self._statistics = (
            Flat(learner, learner.learned),
            Flat(learner, learner.statistics),
        )
        self._filtered = np.zeros(self._weights.size, np.float32)

    def start(self) -> None:
        self._common = self._weights.read()

    def meet(self) -> None:
        settings, common, filtered = self._settings, self._common, self._filtered
        self.team.add_up(change := common - self._weights.read())
        filtered *= self.momentum
        filtered += (1 - self.momentum) * settings.rate * change
        common -= filtered
        if settings.nesterov:
            common -= self.momentum * filtered
        self._weights.write(common)
        self._statistics.average(self.team)
        if not settings.keep_momentum and MOMENTUM in self.learner.rule.slots:
            self.learner.clear([slot_of(MOMENTUM, name) for name in self.learner.learned])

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
    def own_state(self) -> Sequence[str]:
        return self.learner.history

    @property
    def arrays(self) -> Mapping[str, Array]:
        parts = self._weights.parts(self._filtered)
        return {slot_of(_FILTER, name): self.learner.as_logical(name, x) for name, x in parts}
