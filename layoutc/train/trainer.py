"""Training an ONNX model from Python."""

import copy
import os
import signal
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from layoutc.building.trainable import LOSS, REPORT, WEIGHTS
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.data.batches import Batches, numbered_batches
from layoutc.errors import DataError, UsageError
from layoutc.frontends.caffe.schema import SolverProto
from layoutc.frontends.onnx.loader import load_model
from layoutc.frontends.onnx.parameters import sequence_weights
from layoutc.frontends.onnx.saving import save_model
from layoutc.frontends.onnx.training import leave_training_mode
from layoutc.ir import Array
from layoutc.progress import progress_bar
from layoutc.train.batch_spec import BatchSpec, Rows
from layoutc.train.checkpoints import Checkpoint
from layoutc.train.communicator import Communicator
from layoutc.train.engine import Arrays, Engine
from layoutc.train.objective import COUNTED, LABELS, Loss, Objective
from layoutc.train.onnx_nets import Feeding, Samples, carried_state, nets_of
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
        class_axis: int = 1,
        ignore_label: int | None = None,
        shape: Samples = None,
        carry: Mapping[str, str] | None = None,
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
        self._feeding = Feeding(batch, shape, dict(carry or {}))
        objective = Objective(loss, class_axis, ignore_label)
        nets, classes = nets_of(self._model, self._feeding, objective, frozen)
        self._names = {name.removeprefix(WEIGHTS) for name in nets.parameters}
        self._sequence_weights = sequence_weights(self._model)
        self._is_fresh = True
        fed = self._feeding.fed(self._model)
        self._spec = BatchSpec.of(nets.training, fed, classes, ignore_label)
        self._drop_weights()
        self._engine = Engine(
            nets, rule, Placement(Compiler(target_named(target)), threads, device)
        )
        self._state = TrainingState(
            settings, Sync(self._engine, Communicator()), max(settings.random_seed, 0)
        )

    @property
    def iteration(self) -> int:
        return self._state.steps

    @property
    def trained(self) -> list[str]:
        """The initializers that it learns."""
        return [name.removeprefix(WEIGHTS) for name in self._engine.learned]

    def reset_state(self) -> None:
        """Set what is carried between batches to zero, as at the start of a new text."""
        self._clear_carried(is_training=True)

    def step(self, x: Rows, y: ArrayLike) -> float:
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
        if len(self._spec.names) > 1:
            raise UsageError("batches hold one input, and the model has several. Call step.")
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

    def evaluate(self, batches: Iterable[tuple[Rows, ArrayLike | None]]) -> dict[str, float]:
        """The mean "loss" over all rows, and for the softmax loss their "accuracy"."""
        each: dict[str, list[Array]] = {}
        try:
            for pair in batches:
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise UsageError("evaluate takes pairs of rows and labels, such as [(x, y)]")
                for batch, count in self._spec.batches(self._spec.checked(*pair)):
                    for name, values in self._engine.test(0, batch).items():
                        each.setdefault(name.removeprefix(REPORT), []).append(values[:count])
        finally:
            self._clear_carried(is_training=False)
        means = {name: float(np.concatenate(parts).mean()) for name, parts in each.items()}
        if not (counted := means.pop(COUNTED, 1)):
            raise DataError("every label is the ignored one, so there is nothing to evaluate")
        return {name: mean / counted for name, mean in means.items()}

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
        checkpoint = Checkpoint.read(Path(path))
        self._state.resume(checkpoint, self._never_trained_in(checkpoint))
        self._is_fresh = False

    def _never_trained_in(self, checkpoint: Checkpoint) -> list[str]:
        """Release 02424a8 left embeddings and recurrent layers frozen, and did not save them."""
        weights = sorted(WEIGHTS + name for name in self._sequence_weights & self._names)
        if not weights or not set(weights).isdisjoint(checkpoint.state["arrays"]):
            return []
        if not self._is_fresh:
            raise UsageError(
                f"{checkpoint.path} has no weights of embeddings or recurrent layers, and this "
                "trainer has changed the model's. Resume it in a new trainer."
            )
        if learned := [name for name in self.trained if WEIGHTS + name in weights]:
            warnings.warn(
                f"{checkpoint.path} was written with {learned} frozen. They now learn from the "
                "model's values, unless they are named in frozen=.",
                stacklevel=3,
            )
        return weights

    def _clear_carried(self, is_training: bool) -> None:
        names = self._feeding.carried.values()
        self._engine.clear([WEIGHTS + carried_state(name, is_training) for name in names])

    def _weights_in(self, model: onnx.ModelProto) -> list[onnx.TensorProto]:
        return [tensor for tensor in model.graph.initializer if tensor.name in self._names]

    def _drop_weights(self) -> None:
        """Protobuf frees nothing until a whole message goes, so a new one takes its place."""
        for tensor in self._weights_in(self._model):
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
        self._model = onnx.ModelProto.FromString(self._model.SerializeToString())

    def _batches_of(self, x: Rows, y: ArrayLike | None, count: int) -> Iterator[Arrays]:
        arrays = self._spec.checked(x, y)
        if (rows := len(arrays[LABELS])) != count * self._batch:
            raise UsageError(f"a step takes {count * self._batch} rows, not {rows}")
        self._is_fresh = False
        return (batch for batch, _ in self._spec.batches(arrays))
