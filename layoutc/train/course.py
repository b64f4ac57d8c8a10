"""How far training has come, and saving and resuming that."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layoutc.errors import TrainingError, UsageError
from layoutc.frontends.trainable import LOSS
from layoutc.ir import Array
from layoutc.protos import Proto
from layoutc.train.checkpoints import Checkpoint, write_checkpoint
from layoutc.train.learner import Arrays
from layoutc.train.settings import learning_rate
from layoutc.train.sync import Sync


@dataclass
class Course:
    """Batches and dropout follow from the seed, the rank and its `steps`, and keep no state."""

    solver: Proto
    sync: Sync
    seed: int
    steps: int = 0
    _has_diverged: bool = False

    @property
    def rate(self) -> float:
        return learning_rate(self.solver, self.steps * self.sync.iterations_per_step)

    def step(self, batches: Iterator[Arrays]) -> dict[str, float]:
        self._require_undiverged()
        sync, learner = self.sync, self.sync.learner
        rate = self.rate * learner.rule.correction(self.steps)
        key = self.seed, sync.team.rank, self.steps
        reports = learner.step(batches, rate, key, sync.before_update)
        if not math.isfinite(reports[LOSS]):
            self._has_diverged = True
            raise self._diverged(f"the loss is {reports[LOSS]}")
        self.steps += 1
        return reports

    def require_finite(self) -> None:
        """An update can overflow a step before the loss shows it."""
        self._require_undiverged()
        learner = self.sync.learner
        for name in learner.weights:
            if not np.isfinite(learner.library.read(name)).all():
                raise self._diverged(f"{name!r} is not finite")

    def save(self, path: Path) -> None:
        """Every rank calls it, and the first writes."""
        team, arrays = self.sync.team, self._arrays()
        state = self._kind | {"seed": self.seed, "steps": team.everyones(self.steps)}
        if team.rank == 0:
            write_checkpoint(path, state, arrays)
        for _ in arrays:  # the other ranks take part by sending theirs
            pass

    def resume(self, checkpoint: Checkpoint) -> None:
        sync, learner, stored = self.sync, self.sync.learner, checkpoint.state
        for key, own in self._kind.items():
            if stored[key] != own:
                raise UsageError(
                    f"{checkpoint.path} was written with {key} {stored[key]}, and this run has "
                    f"{own}. Run it alike, or start from its weights alone."
                )
        names = {self._label(x, sync.team.rank): x for x in (*learner.weights, *learner.history)}
        views = sync.arrays
        shapes = {label: learner.shapes[name] for label, name in names.items()}
        for label, array in checkpoint.arrays(shapes | {k: x.shape for k, x in views.items()}):
            if label in views:
                views[label][...] = array
            else:
                learner.write(names[label], array)
        self.seed, self.steps = stored["seed"], stored["steps"][sync.team.rank]
        self._has_diverged = False

    def take_over(self, iteration: int, history: Mapping[str, Array]) -> None:
        """Go on where another trainer stopped. The learner has its weights already."""
        learner = self.sync.learner
        for name in learner.history:
            learner.write(name, history[name])
        self.steps = iteration // self.sync.iterations_per_step

    @property
    def _kind(self) -> dict[str, object]:
        sync = self.sync
        kind = {"solver type": sync.learner.rule.type, "sync": sync.name, "ranks": sync.team.size}
        return kind | sync.settings

    def _label(self, name: str, rank: int) -> str:
        return f"rank {rank}/{name}" if name in self.sync.own_state else name

    def _arrays(self) -> Iterator[tuple[str, Array]]:
        sync, learner = self.sync, self.sync.learner
        for name in (*learner.weights, *learner.history):
            own = learner.read(name)
            every = sync.team.at_first_rank(own) if name in sync.own_state else [own]
            yield from ((self._label(name, rank), array) for rank, array in enumerate(every))
        yield from sync.arrays.items()

    def _require_undiverged(self) -> None:
        if self._has_diverged:
            raise TrainingError(
                "a step that diverged has spoiled the weights. Resume a checkpoint."
            )

    def _diverged(self, symptom: str) -> TrainingError:
        iteration = self.steps * self.sync.iterations_per_step
        return TrainingError(f"{symptom} at iteration {iteration}. Try a lower learning rate.")
