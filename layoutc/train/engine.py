"""A compiled training step, and the state that it changes."""

import ctypes
import gc
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from layoutc.building.trainable import PROBLEM, SEED
from layoutc.codegen import Destination, Variant, write_variants
from layoutc.errors import DataError, UsageError
from layoutc.ir import Array
from layoutc.ops.axes import invert
from layoutc.runtime.state import Stateful
from layoutc.train.entry_points import GRADIENTS, OVERFLOWS, STEP, UPDATE, EntryPoints, Nets
from layoutc.train.exchange import GradientExchange
from layoutc.train.graphs import ACCUMULATE, LOSS_SCALE, RATE, GradientSharing
from layoutc.train.loss_scale import LossScale
from layoutc.train.resources import Resources
from layoutc.train.rules import UpdateRule
from layoutc.train.storage import owner_of

Arrays = Mapping[str, Array]


class Engine:
    """The compiled library that trains and tests a net, with its weights and solver history.

    State is read and written in the model's own order of axes, by name.
    It takes the nets' initial values away, since they are as large as the model.
    """

    def __init__(
        self,
        nets: Nets,
        rule: UpdateRule,
        resources: Resources,
        sharing: GradientSharing | None = None,
    ) -> None:
        parameters, entries = nets.parameters, EntryPoints(nets, rule, resources, sharing)
        self.rule, self.is_spoiled, self.exchange = rule, False, GradientExchange()
        self.loss_scale = LossScale() if resources.precision == "fp16" else None
        self.weights = list(parameters)
        self.learned, self.history = entries.learned, entries.history
        self.statistics = [name for name, own in parameters.items() if own.is_statistic]
        self.carried = [name for name, own in parameters.items() if own.is_carried]
        self.gradients = list(entries.gradients)
        self._storage, self._buckets = entries.storage, entries.buckets
        self._ports = entries.ports if entries.buckets else ([], [])
        self.shapes = {x: self._storage.shapes[owner_of(x)] for x in (*self.weights, *self.history)}
        self.library = loaded(entries.library, resources)
        del entries
        _return_free_memory()
        for name in self.weights:
            self.write(name, parameters.pop(name).initial)
        self.clear(self.history)
        for name in self.gradients:
            self._clear_part(name)
        _return_free_memory()

    def step(self, batches: Iterator[Arrays], rate: float, key: Sequence[int]) -> dict[str, float]:
        """One update, from `iter_size` batches. `key` seeds the dropout. Gives the mean reports."""
        reports, parts = [], self.rule.iter_size
        for at, seed in enumerate(np.random.SeedSequence(key).generate_state(parts)):
            settings = {
                SEED: np.array(seed),
                RATE: np.array(rate, np.float32),
                ACCUMULATE: np.array(at, np.float32),
                LOSS_SCALE: np.array(self.loss_scale.factor if self.loss_scale else 1, np.float32),
            }
            inputs = {**next(batches), **settings}
            try:
                reports.append(_checked(self._backward(inputs, is_last=at + 1 == parts)))
            except UsageError:  # after a bad index the run goes on, and changes the state
                self.is_spoiled = True
                raise
        if self.gradients:
            self.exchange.finish()
            self._update(settings)
        return {name: float(np.mean([own[name] for own in reports])) for name in reports[0]}

    def test(self, net: int, batch: Arrays, seed: int = 0) -> dict[str, Array]:
        return _checked(
            self.library.call(f"test {net}", {**batch, SEED: np.array(seed, np.uint32)})
        )

    def read(self, name: str) -> Array:
        first, *others = parts = list(self._storage.parts(name))
        if not others:
            return self.as_logical(name, self.library.read(first.name))
        stored = np.empty(self._storage.shape(name), np.float32)
        for part in parts:
            stored[part.index] = self.library.read(part.name)
        return self.as_logical(name, stored)

    def as_logical(self, name: str, stored: Array) -> Array:
        return stored.transpose(invert(self._storage.order(name)))

    def write(self, name: str, array: Array) -> None:
        stored = array.transpose(self._storage.order(name))
        for part in self._storage.parts(name):
            self.library.write(part.name, stored[part.index] if part.index else stored)

    def clear(self, names: Sequence[str]) -> None:
        for name in names:
            for part in self._storage.parts(name):
                self._clear_part(part.name)

    def _clear_part(self, name: str) -> None:
        tensor = self.library.state[name]
        self.library.write(name, np.zeros(tensor.shape, tensor.dtype))

    def _backward(self, inputs: Arrays, is_last: bool) -> dict[str, Array]:
        """In the last batch of a step, each bucket sets off while the next is computed."""
        if not self._buckets:
            return self.library.call(GRADIENTS if self.gradients else STEP, inputs)
        taken, given = self._ports
        for name in taken:
            self.library.write(name, inputs[name])
        for bucket in self._buckets:
            self.library.call(bucket.entry, {})
            if is_last:
                self.exchange.start(bucket.gradients)
        return {name: self.library.read(name) for name in given}

    def _update(self, settings: Arrays) -> None:
        """Unless float16 has overflowed."""
        if self.loss_scale:
            (count,) = self.library.call(OVERFLOWS, {}).values()
            self.loss_scale.note(has_overflowed=bool(count))
            if count:
                return
        self.library.call(UPDATE, settings)


def loaded(library: Variant, resources: Resources) -> Stateful:
    with tempfile.TemporaryDirectory() as folder:
        destination = Destination(Path(folder, "model.so"), "model")
        write_variants([library], destination, resources.compiler.progress)
        return Stateful(destination.library, resources.threads, resources.device)


def _checked(results: dict[str, Array]) -> dict[str, Array]:
    for name in [name for name in results if name.startswith(PROBLEM)]:
        if results.pop(name):
            raise DataError(name.removeprefix(PROBLEM))
    return results


def _return_free_memory() -> None:
    """glibc would keep all that compiling has freed, beside the activations to come."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
