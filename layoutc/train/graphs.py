"""The graphs of a training library's entry points."""

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from layoutc.building.losses import total
from layoutc.building.network import Network
from layoutc.building.trainable import LOSS, Parameter
from layoutc.errors import ModelError
from layoutc.gradients import Backward
from layoutc.ir import Formula, Graph, TensorType, Value, call
from layoutc.ops import Concat
from layoutc.train.row_updates import RowGradient, as_rows, as_table
from layoutc.train.rules import UpdateRule
from layoutc.train.storage import slot_of

RATE, ACCUMULATE, LOSS_SCALE = "rate", "accumulate", "loss scale"
_GRADIENT, _ROWS, _INDICES = "gradient", "rows of rank", "indices of rank"


@dataclass(frozen=True)
class GradientSharing:
    """The ranks whose gradients are averaged, and whether that `overlaps` the backward pass."""

    rank: int = 0
    ranks: int = 1
    overlaps: bool = False


def sender_of(name: str) -> int | None:
    """The rank that computes a piece of a gradient by rows, or None for a dense gradient."""
    slot, _, rank = name.partition("/")[0].rpartition(" ")
    return int(rank) if slot in (_ROWS, _INDICES) else None


@dataclass(frozen=True)
class StepGraphs:
    """A training step as graphs: fused into one, or split into gradients and update.

    An output that is named as a piece of state replaces it.
    """

    forward: Graph
    parameters: Mapping[str, Parameter]
    rule: UpdateRule
    sharing: GradientSharing = GradientSharing()
    is_scaled: bool = False  # whether the loss is, by LOSS_SCALE

    def __post_init__(self) -> None:
        if LOSS not in self.forward.outputs:
            raise ModelError("the net has no loss to train with")
        if not self.learned:
            raise ModelError("the net has no weights to learn")

    @property
    def learned(self) -> dict[str, Value]:
        inputs = self.forward.inputs.items()
        return {k: x for k, x in inputs if k in self.parameters and self.parameters[k].rate}

    def fused(self) -> Graph:
        """Forward, backward and update, each weight's as soon as its gradient is there."""
        backward = Backward(self.forward)
        gradients = backward.gradients(LOSS, self.learned)
        updates = self._updates(backward.net, backward.graph.inputs, gradients)
        return backward.net.finish({**backward.graph.outputs, **updates})

    def gradients(self) -> tuple[Graph, dict[str, TensorType]]:
        """Forward and backward, and the state that all ranks' gradients take, in their order.

        With ACCUMULATE, gradients join those of the step's earlier batches.
        """
        backward, outputs, state = Backward(self.forward), {}, dict[str, TensorType]()
        net, parts = backward.net, self.rule.iter_size
        scale = net.input(LOSS_SCALE, ()) if self.is_scaled else None
        accumulates = net.input(ACCUMULATE, ()) if parts > 1 else None
        for name, gradient in backward.gradients(LOSS, self.learned, scale):
            rows = as_rows(net, gradient)
            # An allreduce moves a table twice.
            if rows and rows[0].type.size * parts * self.sharing.ranks < 2 * gradient.type.size:
                for slot, value in zip((_ROWS, _INDICES), rows, strict=True):
                    labels = self._of_each_rank(slot, name)
                    own = labels[self.sharing.rank]
                    outputs[own] = _with_latest(net, own, value, parts)
                    state |= dict.fromkeys(labels, outputs[own].type)
            else:
                label = slot_of(_GRADIENT, name)
                outputs[label] = (
                    _summed(net, label, gradient, accumulates) if accumulates else gradient
                )
                state[label] = gradient.type
        return net.finish({**backward.graph.outputs, **outputs}), state

    def updating(self, state: Mapping[str, TensorType]) -> Graph:
        """From the `state` that `gradients` gave."""
        net = Network()
        weights = {name: net.input(name, x.shape) for name, x in self.learned.items()}
        scale = net.input(LOSS_SCALE, ()) if self.is_scaled else None

        def read(*labels: str) -> Value:
            first, *rest = (net.input(x, state[x].shape, state[x].dtype) for x in labels)
            return net.add(Concat(0), first, *rest) if rest else first

        def unscaled(gradient: Value) -> Value:
            return net.map(operator.truediv, gradient, scale) if scale else gradient

        def gradient_of(name: str) -> Value:
            if (label := slot_of(_GRADIENT, name)) in state:
                return unscaled(read(label))
            rows, indices = (read(*self._of_each_rank(slot, name)) for slot in (_ROWS, _INDICES))
            shares = net.map(lambda x: x / self.sharing.ranks, unscaled(rows))
            return as_table(net, shares, indices, weights[name].shape)

        return net.finish(self._updates(net, weights, ((x, gradient_of(x)) for x in weights)))

    def overflows(self, state: Mapping[str, TensorType]) -> Graph:
        """Counts the elements of the gradients that are not finite."""
        net = Network()

        def overflow(x: Formula) -> Formula:
            return call("select", call("less", call("abs", x), math.inf), 0.0, 1.0)

        floats = (net.input(name, x.shape) for name, x in state.items() if x.dtype.is_float)
        counts = (total(net, net.map(overflow, gradient)) for gradient in floats)
        return net.finish({"count": reduce(partial(net.map, operator.add), counts)})

    def _of_each_rank(self, slot: str, name: str) -> list[str]:
        return [slot_of(f"{slot} {rank}", name) for rank in range(self.sharing.ranks)]

    def _updates(
        self, net: Network, weights: Mapping[str, Value], gradients: Iterable[tuple[str, Value]]
    ) -> dict[str, Value]:
        rule, rate, updates = self.rule, net.input(RATE, ()), dict[str, Value]()
        sparse: dict[str, RowGradient] = {}

        def compacted(name: str, gradient: Value) -> Value:
            if rule.ignores_zeros(self.parameters[name]) and (own := RowGradient.of(net, gradient)):
                sparse[name] = own
                return own.totals
            return gradient

        gradients = ((name, compacted(name, gradient)) for name, gradient in gradients)
        if rule.clip_gradients >= 0:
            gradients = _clipped(net, dict(gradients), rule.clip_gradients).items()
        for name, gradient in gradients:
            own, labels = self.parameters[name], [slot_of(slot, name) for slot in rule.slots]
            old = [*(net.input(label, weights[name].shape) for label in labels), weights[name]]
            if rows := sparse.get(name):
                used = (rows.read(net, table) for table in old)
                changed = self._updated(net, own, rate, rows.spread(net, gradient), *used)
                new = list(map(partial(rows.written, net), old, changed))
            else:
                new = self._updated(net, own, rate, gradient, *old)
            updates |= dict(zip([*labels, name], new, strict=True))
        return updates

    def _updated(
        self, net: Network, own: Parameter, rate: Value, gradient: Value, *state: Value
    ) -> list[Value]:
        """The state is a parameter's history, and then its weights."""
        *history, weights = state
        gradient = self.rule.regularised(net, own, weights, gradient)
        own_rate = rate if own.rate == 1 else net.map(partial(operator.mul, own.rate), rate)
        step, *history = self.rule.step(net, gradient, own_rate, *history)
        return [*history, net.map(operator.sub, weights, step)]


def _summed(net: Network, label: str, gradient: Value, accumulates: Value) -> Value:
    earlier = net.input(label, gradient.shape)
    return net.map(
        lambda g, k, e: g + call("select", call("less", 0, k), e, 0), gradient, accumulates, earlier
    )


def _with_latest(net: Network, label: str, rows: Value, parts: int) -> Value:
    """The rows of the latest batches, of which these push out the oldest."""
    if parts == 1:
        return rows
    count, *row = rows.shape
    earlier = net.input(label, (parts * count, *row), rows.type.dtype)
    return net.add(Concat(0), net.narrow(earlier, 0, count, (parts - 1) * count), rows)


def _clipped(net: Network, gradients: Mapping[str, Value], limit: float) -> dict[str, Value]:
    squares = (total(net, net.map(lambda g: g * g, x)) for x in gradients.values())
    norm = net.map(partial(call, "sqrt"), reduce(partial(net.map, operator.add), squares))
    factor = net.map(lambda n: call("select", call("less", limit, n), limit / n, 1.0), norm)
    return {name: net.map(operator.mul, x, factor) for name, x in gradients.items()}
