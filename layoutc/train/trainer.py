"""Training an ONNX model from Python."""

import os
import signal
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from layoutc.atomic import replacing
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.data import Batches
from layoutc.errors import UsageError
from layoutc.frontends.caffe.schema import SolverProto
from layoutc.frontends.onnx.loader import load_model
from layoutc.frontends.trainable import DATA, LOSS, REPORT, WEIGHTS
from layoutc.ir import Array
from layoutc.progress import progress_bar
from layoutc.train.checkpoints import Checkpoint
from layoutc.train.course import Course
from layoutc.train.hardware import Hardware
from layoutc.train.learner import Arrays, Learner
from layoutc.train.onnx_nets import Loss, nets_of
from layoutc.train.settings import rule_of
from layoutc.train.signals import deferred_signals
from layoutc.train.sync import Sync
from layoutc.train.team import Team

_SETTINGS = (
    "type", "base_lr", "lr_policy", "gamma", "power", "stepsize", "stepvalue", "max_iter",
    "momentum", "momentum2", "rms_decay", "delta", "weight_decay", "regularization_type",
    "clip_gradients", "iter_size", "random_seed",
)  # fmt: skip


class Trainer:
    """`solver` takes the fields of a Caffe solver. See docs/training.md."""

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
            self._model = onnx.ModelProto.FromString(model.SerializeToString())
        else:
            self._model = load_model(model)
        nets = nets_of(self._model, batch, shape, loss, frozen)
        self._names = {name.removeprefix(WEIGHTS) for name in nets.parameters}
        self._drop_weights()
        self._inputs = {k: x.type for k, x in nets.training.inputs.items() if k.startswith(DATA)}
        self._learner = Learner(
            nets, rule, Hardware(Compiler(target_named(target)), threads, device)
        )
        self._course = Course(settings, Sync(self._learner, Team()), max(settings.random_seed, 0))

    @property
    def iteration(self) -> int:
        return self._course.steps

    def step(self, x: ArrayLike, y: ArrayLike) -> float:
        """One update, from `batch` times `iter_size` rows. Gives the loss before it."""
        parts = self._learner.rule.iter_size
        if np.shape(x)[:1] != (parts * self._batch,):
            raise UsageError(
                f"a step takes {parts * self._batch} rows, and x has shape {np.shape(x)}"
            )
        sides = (np.array_split(np.asarray(side), parts) for side in (x, y))
        return self._course.step(iter([*map(self._fed, *sides)]))[LOSS]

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
        parts = self._learner.rule.iter_size
        numbers = range(self.iteration * parts, iterations * parts)
        with (
            closing(batches._numbered(numbers)) as pairs,
            progress_bar("Training") as progress,
            deferred_signals(signal.SIGINT) as arrived,
        ):
            fed = (self._fed(*pair) for pair in pairs)
            while self.iteration < iterations and not arrived:
                progress(f"Loss {self._course.step(fed)[LOSS]:.4g}", self.iteration, iterations)
                if checkpoint and (
                    arrived or self.iteration % every == 0 or self.iteration == iterations
                ):
                    self.checkpoint(checkpoint)
        if arrived:
            raise KeyboardInterrupt

    def evaluate(self, batches: Iterable[tuple[ArrayLike, ArrayLike | None]]) -> dict[str, float]:
        """The mean "loss" over all rows, and for the softmax loss their "accuracy"."""
        each: dict[str, list[Array]] = {}
        for x, y in batches:
            for start in range(0, rows := len(np.asarray(x)), self._batch):
                taken = np.minimum(start + np.arange(self._batch), rows - 1)
                fed = self._fed(np.asarray(x)[taken], None if y is None else np.asarray(y)[taken])
                for name, values in self._learner.test(0, fed).items():
                    each.setdefault(name.removeprefix(REPORT), []).append(values[: rows - start])
        return {name: float(np.concatenate(parts).mean()) for name, parts in each.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model with its weights as they are now."""
        self._course.require_finite()
        (model := onnx.ModelProto()).CopyFrom(self._model)
        for tensor in self._weights_in(model):
            array = self._learner.read(WEIGHTS + tensor.name)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        with replacing(Path(path)) as draft:
            draft.write_bytes(model.SerializeToString())

    def checkpoint(self, path: str | os.PathLike[str]) -> None:
        self._course.require_finite()
        self._course.save(Path(path))

    def resume(self, path: str | os.PathLike[str]) -> None:
        self._course.resume(Checkpoint.read(Path(path)))

    def _weights_in(self, model: onnx.ModelProto) -> list[onnx.TensorProto]:
        return [tensor for tensor in model.graph.initializer if tensor.name in self._names]

    def _drop_weights(self) -> None:
        """Protobuf frees nothing until a whole message goes, so a new one takes its place."""
        for tensor in self._weights_in(self._model):
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
        self._model = onnx.ModelProto.FromString(self._model.SerializeToString())

    def _fed(self, x: ArrayLike, y: ArrayLike | None) -> Arrays:
        if y is None:
            raise UsageError("the batches have no labels. Give a pair of rows and labels.")
        fed = {}
        for (name, type), given in zip(self._inputs.items(), (x, y), strict=True):
            array = np.asarray(given, type.dtype.numpy)
            if array.squeeze().shape != tuple(size for size in type.shape if size != 1):
                raise UsageError(
                    f"{name.removeprefix(DATA)} must have shape {type.shape}, not {array.shape}"
                )
            fed[name] = array.reshape(type.shape)
        return fed
