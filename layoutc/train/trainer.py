"""Training an ONNX model from Python."""

import inspect
import os
import signal
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
from numpy.typing import ArrayLike

from layoutc.building.trainable import CARRIED_IN_TRAINING, LOSS, REPORT, WEIGHTS
from layoutc.codegen import Precision
from layoutc.data.batches import Batches, numbered_batches
from layoutc.errors import DataError, UsageError
from layoutc.frontends.onnx.parameters import sequence_weights
from layoutc.frontends.onnx.saving import save_model
from layoutc.frontends.onnx.training import leave_training_mode
from layoutc.insight import text
from layoutc.placement.request import PlacementRequest
from layoutc.progress import progress_bar
from layoutc.train.batch_spec import BatchSpec, Rows
from layoutc.train.checkpoints import Checkpoint
from layoutc.train.communicator import Communicator, MpiCommunicator, abort_on_uncaught_errors
from layoutc.train.engine import Arrays
from layoutc.train.entry_points import EntryPoints
from layoutc.train.graphs import GradientSharing
from layoutc.train.objective import COUNTED, LABELS, Loss, Objective
from layoutc.train.onnx_nets import Feeding, Samples, nets_of, own_copy
from layoutc.train.resources import ResourceOptions
from layoutc.train.settings import rule_of, solver_with
from layoutc.train.signals import deferred_signals
from layoutc.train.state import TrainingState
from layoutc.train.sync import BlockSettings, SyncName, synced_engine


class Trainer:
    """Trains an ONNX model. `solver` takes the fields of a Caffe solver. See docs/training.md.

    With a `sync`, every rank makes one and calls the same methods in the same order.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | onnx.ModelProto,
        *,
        batch: int,
        loss: Loss = "softmax",
        class_axis: int = 1,
        ignore_label: int | None = None,
        sampled_classes: int = 0,
        shape: Samples = None,
        carry: Mapping[str, str] | None = None,
        frozen: Collection[str] = (),
        target: str = "cpu",
        precision: Precision = "fp32",
        place: Mapping[str, str] | None = None,
        devices: str | None = None,
        threads: int | None = None,
        device: int = 0,
        sync: SyncName | None = None,
        block_size: int | None = None,
        block_momentum: float | None = None,
        block_lr: float = 1,
        nesterov: bool = False,
        **solver: Any,
    ) -> None:
        settings = solver_with(solver)
        rule, self._batch = rule_of(settings, "the trainer's settings"), batch
        blocks = BlockSettings(block_size, block_momentum, rate=block_lr, nesterov=nesterov)
        blocks.require_fit(sync)
        self._comm = comm = MpiCommunicator() if sync else Communicator()
        abort_on_uncaught_errors(comm)
        request = PlacementRequest.parsed(place, devices)
        where = ResourceOptions(target, threads, precision=precision, request=request)
        resources = where.resources(comm, device)

        self._model, path = own_copy(model)
        feeding = Feeding(batch, shape, dict(carry or {}))
        objective = Objective(loss, class_axis, ignore_label, sampled_classes)
        nets, classes = nets_of(self._model, feeding, objective, frozen, path)
        self._names = {name.removeprefix(WEIGHTS) for name in nets.parameters}
        self._sequence_weights = sequence_weights(self._model)
        self._spec = BatchSpec.of(nets.training, feeding.fed(self._model), classes, ignore_label)
        self._drop_weights()

        samples = batch * rule.iter_size
        self._sync = synced_engine(nets, rule, resources, comm, sync, blocks, samples)
        self._engine = self._sync.engine
        self._state = TrainingState(settings, self._sync, max(settings.random_seed, 0))
        self._sync.start()
        self._is_fresh = self._is_synced = True

    @staticmethod
    def explain(
        model: str | os.PathLike[str] | onnx.ModelProto, *, ranks: int = 1, **options: Any
    ) -> str:
        """The memory that each device would need, and what placed layers would copy.

        The options are a trainer's. It needs no GPU, and no launcher for the `ranks`.
        """
        given = inspect.signature(Trainer).bind(model, **options)
        given.apply_defaults()
        own = SimpleNamespace(**given.arguments)
        rule = rule_of(solver_with(own.solver), "the trainer's settings")
        request = PlacementRequest.parsed(own.place, own.devices)
        where = ResourceOptions(own.target, precision=own.precision, request=request)
        feeding = Feeding(own.batch, own.shape, dict(own.carry or {}))
        objective = Objective(own.loss, own.class_axis, own.ignore_label, own.sampled_classes)
        proto, path = own_copy(model)
        nets, _ = nets_of(proto, feeding, objective, own.frozen, path)
        sharing = GradientSharing(0, ranks) if own.sync == "allreduce" else None
        entries = EntryPoints(nets, rule, where.resources(Communicator()), sharing)
        return text.render(entries.report())

    @property
    def rank(self) -> int:
        return self._comm.rank

    @property
    def ranks(self) -> int:
        return self._comm.size

    @property
    def iteration(self) -> int:
        """Under BMUF it counts the steps of all ranks."""
        return self._state.steps * self._sync.iterations_per_step

    @property
    def trained(self) -> list[str]:
        """The initializers that it learns."""
        return [name.removeprefix(WEIGHTS) for name in self._engine.learned]

    def reset_state(self) -> None:
        """Set what is carried between batches to zero, as at the start of a new text."""
        self._clear_carried(is_training=True)

    def step(self, x: Rows, y: ArrayLike | None) -> float:
        """One update, from `batch` times `iter_size` rows. Gives the loss before it."""
        return self._step(self._batches_of(x, y, self._engine.rule.iter_size))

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
        parts, stride = self._engine.rule.iter_size, self._sync.iterations_per_step
        numbers = range(self._state.steps * parts, -(-iterations // stride) * parts)
        with (
            closing(numbered_batches(batches, numbers)) as pairs,
            progress_bar("Training", is_shown=self.rank == 0) as progress,
            deferred_signals(signal.SIGINT) as arrived,
        ):
            fed = (batch for x, y in pairs for batch in self._batches_of(x, y, 1))
            saved, is_stopped = self.iteration, False
            while self.iteration < iterations and not is_stopped:
                progress(f"Loss {self._step(fed):.4g}", self.iteration, iterations)
                if self.iteration >= iterations:
                    self._synchronise()
                if self._is_synced:
                    is_stopped = any(self._comm.allgather(bool(arrived)))
                    is_due = saved // every < self.iteration // every
                    if checkpoint and (is_stopped or is_due or self.iteration >= iterations):
                        self.checkpoint(checkpoint)
                        saved = self.iteration
        if arrived or is_stopped:
            raise KeyboardInterrupt

    def evaluate(self, batches: Iterable[tuple[Rows, ArrayLike | None]]) -> dict[str, float]:
        """The mean "loss" over all ranks' rows, and for the softmax loss their "accuracy"."""
        self._synchronise()
        sums, rows = defaultdict[str, float](float), 0
        try:
            for pair in batches:
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise UsageError("evaluate takes pairs of rows and labels, such as [(x, y)]")
                for batch, count in self._spec.batches(self._spec.checked(*pair)):
                    rows += count
                    for name, values in self._engine.test(0, batch).items():
                        mean = float(values[:count].mean(dtype=float))
                        sums[name.removeprefix(REPORT)] += mean * count
        finally:
            self._clear_carried(is_training=False)
        totals = Counter[str]()
        for own in self._comm.allgather({COUNTED: rows, **sums}):
            totals.update(own)
        if not (counted := totals.pop(COUNTED)) and totals:
            raise DataError("every label is the ignored one, so there is nothing to evaluate")
        return {name: total / counted for name, total in totals.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model for inference, with its weights as they are now. Rank 0 writes."""
        self._synchronise()
        self._state.require_finite()
        if self.rank:
            return
        (model := onnx.ModelProto()).CopyFrom(self._model)
        leave_training_mode(model)
        for tensor in self._weights_in(model):
            array = self._engine.read(WEIGHTS + tensor.name)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        save_model(model, Path(path))

    def checkpoint(self, path: str | os.PathLike[str]) -> None:
        self._synchronise()
        self._state.require_finite()
        self._state.save(Path(path))

    def resume(self, path: str | os.PathLike[str]) -> None:
        checkpoint = Checkpoint.read(Path(path))
        self._state.resume(checkpoint, self._never_trained_in(checkpoint))
        self._sync.start()
        self._is_fresh, self._is_synced = False, True

    def _step(self, batches: Iterator[Arrays]) -> float:
        loss, self._is_synced = self._state.step(batches)[LOSS], False
        if self._state.steps % self._sync.block == 0:
            self._synchronise()
        return loss

    def _synchronise(self) -> None:
        """Ends the present block, if the ranks have trained apart."""
        if not self._is_synced:
            self._sync.synchronise()
            self._is_synced = True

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
        own, carried = WEIGHTS + CARRIED_IN_TRAINING, self._engine.carried
        self._engine.clear([name for name in carried if name.startswith(own) == is_training])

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
