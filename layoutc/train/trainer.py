"""Training an ONNX model from Python."""

import copy
import os
import signal
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from layoutc.building.trainable import DATA, LOSS, REPORT, WEIGHTS
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.data.batches import Batches, numbered_batches
from layoutc.errors import UsageError
from layoutc.frontends.caffe.schema import SolverProto
from layoutc.frontends.onnx.loader import load_model
from layoutc.frontends.onnx.saving import save_model
from layoutc.frontends.onnx.training import leave_training_mode
from layoutc.ir import Array
from layoutc.progress import progress_bar
from layoutc.train.batch_spec import BatchSpec
from layoutc.train.checkpoints import Checkpoint
from layoutc.train.communicator import Communicator
from layoutc.train.engine import Arrays, Engine
from layoutc.train.onnx_nets import Loss, nets_of
from layoutc.train.placement import Placement
from layoutc.train.settings import rule_of
from layoutc.train.signals import deferred_signals
from layoutc.train.state import TrainingState
from layoutc.train.sync import Sync

_SETTINGS = (
    "type", "base_lr", "lr_policy", "gamma", "power", "stepsize", "stepvalue", "max_iter",
    "momentum", "momentum2", "rms_decay", "delta", "weight_decay", "regularization_type",
    "clip_gradients", "iter_size", "random_seed",
)  # fmt: skip


class Trainer:
    """Trains an ONNX model. `solver` takes the fields of a Caffe solver. See docs/training.md."""

    def __init__(
        self,
        model: str | os.PathLike[str] | onnx.ModelProto,
        *,
        batch: int,
        loss: Loss = "softmax",
        shape: tuple[int, ...] | None = None,
        frozen: Collection[str] = (),
        target: str = "cpu",
        threads: int | None = None,
        device: int = 0,
        **solver: Any,
    ) -> None:
        if unknown := solver.keys() - set(_SETTINGS):
            raise UsageError(
                f"there is no setting {min(unknown)}. They are {', '.join(_SETTINGS)}."
            )
        try:
            settings = SolverProto(**{"lr_policy": "fixed"} | solver)
        except (TypeError, ValueError) as error:
            raise UsageError(f"a setting has the wrong type: {error}") from None
        rule, self._batch = rule_of(settings, "the trainer's settings"), batch
        if isinstance(model, onnx.ModelProto):
            self._model = copy.deepcopy(model)
        else:
            self._model = load_model(model)
        frozen = [frozen] if isinstance(frozen, str) else frozen
        nets, classes = nets_of(self._model, batch, shape, loss, frozen)
        self._names = {name.removeprefix(WEIGHTS) for name in nets.parameters}
        self._drop_weights()
        x, y = (nets.training.inputs[DATA + name].type for name in "xy")
        self._spec = BatchSpec(x, y, classes)
        self._engine = Engine(
            nets, rule, Placement(Compiler(target_named(target)), threads, device)
        )
        self._state = TrainingState(
            settings, Sync(self._engine, Communicator()), max(settings.random_seed, 0)
        )

    @property
    def iteration(self) -> int:
        return self._state.steps

    def step(self, x: ArrayLike, y: ArrayLike) -> float:
        """One update, from `batch` times `iter_size` rows. Gives the loss before it."""
        return self._state.step(self._batches_of(x, y, self._engine.rule.iter_size))[LOSS]

    def fit(
        self,
        batches: Batches,
        iterations: int,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        every: int = 1000,
    ) -> None:
        """Train up to this iteration. The checkpoint is also written at the end and on Ctrl-C."""
        if not isinstance(batches, Batches) or every < 1:
            raise UsageError("fit takes the result of layoutc.batches, and `every` is at least 1")
        if checkpoint and not os.access(folder := Path(checkpoint).parent, os.W_OK):
            raise UsageError(f"checkpoints go to {folder}, which is missing or read-only")
        parts = self._engine.rule.iter_size
        numbers = range(self.iteration * parts, iterations * parts)
        with (
            closing(numbered_batches(batches, numbers)) as pairs,
            progress_bar("Training") as progress,
            deferred_signals(signal.SIGINT) as arrived,
        ):
            fed = (batch for x, y in pairs for batch in self._batches_of(x, y, 1))
            while self.iteration < iterations and not arrived:
                progress(f"Loss {self._state.step(fed)[LOSS]:.4g}", self.iteration, iterations)
                if checkpoint and (
                    arrived or self.iteration % every == 0 or self.iteration == iterations
                ):
                    self.checkpoint(checkpoint)
        if arrived:
            raise KeyboardInterrupt

    def evaluate(self, batches: Iterable[tuple[ArrayLike, ArrayLike | None]]) -> dict[str, float]:
        """The mean "loss" over all rows, and for the softmax loss their "accuracy"."""
        each: dict[str, list[Array]] = {}
        for pair in batches:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise UsageError("evaluate takes pairs of rows and labels, such as [(x, y)]")
            for batch, count in self._spec.batches(*self._spec.checked(*pair)):
                for name, values in self._engine.test(0, batch).items():
                    each.setdefault(name.removeprefix(REPORT), []).append(values[:count])
        return {name: float(np.concatenate(parts).mean()) for name, parts in each.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model for inference, with its weights as they are now."""
        self._state.require_finite()
        (model := onnx.ModelProto()).CopyFrom(self._model)
        leave_training_mode(model)
        for tensor in self._weights_in(model):
            array = self._engine.read(WEIGHTS + tensor.name)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        save_model(model, Path(path))

    def checkpoint(self, path: str | os.PathLike[str]) -> None:
        self._state.require_finite()
        self._state.save(Path(path))

    def resume(self, path: str | os.PathLike[str]) -> None:
        self._state.resume(Checkpoint.read(Path(path)))

    def _weights_in(self, model: onnx.ModelProto) -> list[onnx.TensorProto]:
        return [tensor for tensor in model.graph.initializer if tensor.name in self._names]

    def _drop_weights(self) -> None:
        """Protobuf frees nothing until a whole message goes, so a new one takes its place."""
        for tensor in self._weights_in(self._model):
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
        self._model = onnx.ModelProto.FromString(self._model.SerializeToString())

    def _batches_of(self, x: ArrayLike, y: ArrayLike | None, count: int) -> Iterator[Arrays]:
        x, y = self._spec.checked(x, y)
        if len(x) != count * self._batch:
            raise UsageError(f"a step takes {count * self._batch} rows, and x has shape {x.shape}")
        return (batch for batch, _ in self._spec.batches(x, y))
