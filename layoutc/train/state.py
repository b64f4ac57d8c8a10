"""How far training has come, and saving and resuming that."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from layoutc.building.trainable import LOSS
from layoutc.errors import TrainingError, UsageError
from layoutc.ir import Array
from layoutc.protos import Proto
from layoutc.train.checkpoints import Checkpoint, write_checkpoint
from layoutc.train.engine import Arrays
from layoutc.train.loss_scale import LossScale
from layoutc.train.settings import learning_rate
from layoutc.train.storage import slot_of
from layoutc.train.sync import Sync


@dataclass
class TrainingState:
    """A run's seed and step count, which with the engine's arrays make a checkpoint.

    Batches and dropout follow from the seed, the rank and its `steps`, and keep no state.
    """

    solver: Proto
    sync: Sync
    seed: int
    steps: int = 0

    @property
    def rate(self) -> float:
        return learning_rate(self.solver, self.steps * self.sync.iterations_per_step)

    def step(self, batches: Iterator[Arrays]) -> dict[str, float]:
        self._require_unspoiled()
        sync, engine = self.sync, self.sync.engine
        rate = self.rate * engine.rule.correction(self.steps)
        key = self.seed, sync.comm.rank, self.steps
        reports = engine.step(batches, rate, key)
        if not math.isfinite(reports[LOSS]):
            engine.is_spoiled = True
            raise self._diverged(f"the loss is {reports[LOSS]}")
        if engine.loss_scale and engine.loss_scale.is_hopeless:
            raise self._diverged("the gradients overflow float16 at any scale")
        self.steps += 1
        return reports

    def require_finite(self) -> None:
        """An update can overflow a step before the loss shows it."""
        self._require_unspoiled()
        engine = self.sync.engine
        for name in engine.weights:
            if not np.isfinite(engine.read(name)).all():
                raise self._diverged(f"{name!r} is not finite")

    def save(self, path: Path) -> None:
        """Every rank calls it, and the first writes."""
        comm, arrays = self.sync.comm, self._arrays()
        state = self._kind | {"seed": self.seed, "steps": comm.allgather(self.steps)}
        if scale := self.sync.engine.loss_scale:
            state["loss scales"] = comm.allgather(astuple(scale))
        if comm.rank == 0:
            write_checkpoint(path, state, arrays)
        for _ in arrays:  # the other ranks take part by sending theirs
            pass

    def resume(self, checkpoint: Checkpoint, absent: Collection[str] = ()) -> None:
        """The `absent` weights, and their history, stay as they are."""
        sync, engine, stored = self.sync, self.sync.engine, checkpoint.state
        for key, own in self._kind.items():
            if stored[key] != own:
                raise UsageError(
                    f"{checkpoint.path} was written with {key} {stored[key]}, and this run has "
                    f"{own}. Run it alike, or start from its weights alone."
                )
        kept = {*absent, *(slot_of(slot, name) for slot in engine.rule.slots for name in absent)}
        read = [name for name in (*engine.weights, *engine.history) if name not in kept]
        names = {self._label(name, sync.comm.rank): name for name in read}
        views = sync.arrays
        shapes = {label: engine.shapes[name] for label, name in names.items()}
        for label, array in checkpoint.arrays(shapes | {k: x.shape for k, x in views.items()}):
            if label in views:
                views[label][...] = array
            else:
                engine.write(names[label], array)
        self.seed, self.steps = stored["seed"], stored["steps"][sync.comm.rank]
        if engine.loss_scale:
            scales = stored.get("loss scales")
            engine.loss_scale = LossScale(*scales[sync.comm.rank]) if scales else LossScale()
        engine.is_spoiled = False

    def resume_at(self, iteration: int, history: Mapping[str, Array]) -> None:
        """Go on where another trainer stopped. The engine has its weights already."""
        engine = self.sync.engine
        for name in engine.history:
            engine.write(name, history[name])
        self.steps = iteration // self.sync.iterations_per_step

    @property
    def _kind(self) -> dict[str, object]:
        sync = self.sync
        kind = {"solver type": sync.engine.rule.type, "sync": sync.name, "ranks": sync.comm.size}
        return kind | sync.settings

    def _label(self, name: str, rank: int) -> str:
        return f"rank {rank}/{name}" if name in self.sync.local_state else name

    def _arrays(self) -> Iterator[tuple[str, Array]]:
        sync, engine = self.sync, self.sync.engine
        for name in (*engine.weights, *engine.history):
            own = engine.read(name)
            every = sync.comm.gather(own) if name in sync.local_state else [own]
            yield from ((self._label(name, rank), array) for rank, array in enumerate(every))
        yield from sync.arrays.items()

    def _require_unspoiled(self) -> None:
        if self.sync.engine.is_spoiled:
            raise TrainingError("a step that failed has spoiled the weights. Resume a checkpoint.")

    def _diverged(self, symptom: str) -> TrainingError:
        iteration = self.steps * self.sync.iterations_per_step
        return TrainingError(f"{symptom} at iteration {iteration}. Try a lower learning rate.")
