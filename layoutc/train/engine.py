"""A compiled training step, and the state that it changes."""

import ctypes
import gc
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layoutc.building.trainable import PROBLEM, SEED, WEIGHTS, Parameter
from layoutc.codegen import BatchAxes, Bundle, Destination, Entry, write_library
from layoutc.codegen.plan.arena import end_to_end
from layoutc.errors import DataError, UsageError
from layoutc.ir import Array, DType, Graph, TensorType
from layoutc.ops.axes import invert, permute
from layoutc.runtime.state import Stateful
from layoutc.train.graphs import (
    ACCUMULATE,
    GRADIENT,
    RATE,
    StepGraphs,
    as_stored,
    slot_of,
    storage_orders,
)
from layoutc.train.placement import Placement
from layoutc.train.rules import UpdateRule

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Nets:
    """The forward graphs for training and for each test, and the parameters that they share."""

    training: Graph
    tests: Sequence[Graph]
    parameters: dict[str, Parameter]


class Engine:
    """The compiled library that trains and tests a net, with its weights and solver history.

    State is read and written in the model's own order of axes, by name.
    If it `exposes_gradients`, they become state too, for the caller to change before each update.
    It takes the nets' initial values away, since they are as large as the model.
    """

    def __init__(
        self, nets: Nets, rule: UpdateRule, placement: Placement, exposes_gradients: bool = False
    ) -> None:
        self.rule, parameters = rule, nets.parameters
        self.is_spoiled = False
        self._orders = storage_orders(nets.training)
        steps = StepGraphs(as_stored(nets.training, self._orders), parameters, rule)
        self.learned = list(steps.learned)
        self.statistics = [name for name, own in parameters.items() if own.is_statistic]
        self.weights = list(parameters)
        self.history = [slot_of(slot, name) for slot in rule.slots for name in self.learned]
        self._is_fused = rule.iter_size == 1 and not exposes_gradients
        self.gradients = [] if self._is_fused else [slot_of(GRADIENT, x) for x in self.learned]

        graphs = (
            {"step": steps.fused()}
            if self._is_fused
            else {"gradients": steps.accumulating(), "update": steps.updating()}
        )
        graphs |= {f"test {at}": as_stored(x, self._orders) for at, x in enumerate(nets.tests)}
        self.shapes = {
            name: parameters[_owner(name)].initial.shape
            for name in (*self.weights, *self.history, *self.gradients)
        }
        state = {
            name: TensorType.plain(DType.f32, permute(shape, self._order(name)))
            for name, shape in self.shapes.items()
        }
        self.library = compile_entries(graphs, state, placement)
        for name in self.weights:
            self.write(name, parameters.pop(name).initial)
        self.clear([*self.history, *self.gradients])
        _return_free_memory()

    def step(
        self,
        batches: Iterator[Arrays],
        rate: float,
        key: Sequence[int],
        before_update: Callable[[], None] = lambda: None,
    ) -> dict[str, float]:
        """One update, from `iter_size` batches. `key` seeds the dropout. Gives the mean reports."""
        reports = []
        for at, seed in enumerate(np.random.SeedSequence(key).generate_state(self.rule.iter_size)):
            settings = {
                SEED: np.array(seed),
                RATE: np.array(rate, np.float32),
                ACCUMULATE: np.array(at, np.float32),
            }
            inputs = {**next(batches), **settings}
            try:
                reports.append(self._call("step" if self._is_fused else "gradients", inputs))
            except UsageError:  # after a bad index the run goes on, and changes the state
                self.is_spoiled = True
                raise
        if not self._is_fused:
            before_update()
            self._call("update", settings)
        return {name: float(np.mean([own[name] for own in reports])) for name in reports[0]}

    def test(self, net: int, batch: Arrays, seed: int = 0) -> dict[str, Array]:
        return self._call(f"test {net}", {**batch, SEED: np.array(seed, np.uint32)})

    def read(self, name: str) -> Array:
        return self.as_logical(name, self.library.read(name))

    def as_logical(self, name: str, stored: Array) -> Array:
        return stored.transpose(invert(self._order(name)))

    def write(self, name: str, array: Array) -> None:
        self.library.write(name, array.transpose(self._order(name)))

    def clear(self, names: Sequence[str]) -> None:
        for name in names:
            self.library.write(name, np.zeros(self.library.state[name].shape, np.float32))

    def _order(self, name: str) -> tuple[int, ...]:
        return self._orders.get(_owner(name), tuple(range(len(self.shapes[name]))))

    def _call(self, entry: str, inputs: Arrays) -> dict[str, Array]:
        results = self.library.call(entry, inputs)
        for name in [name for name in results if name.startswith(PROBLEM)]:
            if results.pop(name):
                raise DataError(name.removeprefix(PROBLEM))
        return results


def _return_free_memory() -> None:
    """glibc would keep all that compiling has freed, beside the activations to come."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _owner(name: str) -> str:
    return WEIGHTS + name.partition("/")[2]


def compile_entries(
    graphs: Mapping[str, Graph], state: Mapping[str, TensorType], placement: Placement
) -> Stateful:
    offsets, compiler = (
        end_to_end({name: x.nbytes for name, x in state.items()}),
        placement.compiler,
    )
    entries = [Entry(name, 1, compiler.program(graph, offsets)) for name, graph in graphs.items()]
    bundle = Bundle(entries, BatchAxes(why_fixed="it trains"), state=state)
    with tempfile.TemporaryDirectory() as folder:
        destination = Destination(Path(folder, "model.so"), "model")
        write_library(bundle, compiler.target.emitter, destination, compiler.progress)
        return Stateful(destination.library, placement.threads, placement.device)
