"""The graphs of a training library's entry points."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from layoutc.building.losses import total
from layoutc.building.network import Network
from layoutc.building.trainable import LOSS, WEIGHTS, Parameter
from layoutc.errors import ModelError
from layoutc.gradients import Backward
from layoutc.ir import Axes, Builder, Graph, Input, Value, call
from layoutc.ops import Conv, Dimshuffle, MatMul
from layoutc.ops.axes import invert, permute
from layoutc.train.row_updates import RowGradient
from layoutc.train.rules import UpdateRule

RATE, ACCUMULATE = "rate", "accumulate"
GRADIENT = "gradient"


def slot_of(slot: str, name: str) -> str:
    return f"{slot}/{name.removeprefix(WEIGHTS)}"


def storage_orders(graph: Graph) -> dict[str, Axes]:
    """Weights lie with their outputs innermost, as kernels read them and write their gradients."""
    orders = {}
    for name, value in graph.inputs.items():
        for reader in graph.readers[value] if name.startswith(WEIGHTS) else ():
            if isinstance(reader.op, Conv) and reader.inputs[1] == value:
                orders[name] = (*range(1, value.type.rank), 0)
            elif isinstance(reader.op, Dimshuffle) and any(
                isinstance(x.op, MatMul) for x in graph.readers[reader.output]
            ):
                orders[name] = reader.op.perm
    return orders


def as_stored(graph: Graph, orders: Mapping[str, Axes]) -> Graph:
    """The graph that takes its weights with their axes in these orders."""
    builder, new = Builder(), dict[Value, Value]()
    for node in graph.nodes:
        builder.sources, op = node.sources, node.op
        if isinstance(op, Input) and (order := orders.get(op.name)):
            stored = builder.input(op.name, permute(op.shape, order), op.dtype)
            new[node.output] = builder.add(Dimshuffle(invert(order)), stored)
        else:
            results = builder.node(op, [new[value] for value in node.inputs]).outputs
            new.update(zip(node.outputs, results, strict=True))
    return builder.finish({name: new[value] for name, value in graph.outputs.items()})


@dataclass(frozen=True)
class StepGraphs:
    """A training step as graphs: fused into one, or split into gradients and update.

    An output that is named as a piece of state replaces it.
    """

    forward: Graph
    parameters: Mapping[str, Parameter]
    rule: UpdateRule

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

    def accumulating(self) -> Graph:
        """Forward and backward. With ACCUMULATE, gradients are added to those before."""
        backward, sums = Backward(self.forward), {}
        net, accumulates = backward.net, backward.net.input(ACCUMULATE, ())
        for name, gradient in backward.gradients(LOSS, self.learned):
            earlier = net.input(label := slot_of(GRADIENT, name), gradient.shape)
            sums[label] = net.map(
                lambda g, k, e: g + call("select", call("less", 0, k), e, 0),
                gradient,
                accumulates,
                earlier,
            )
        return net.finish({**backward.graph.outputs, **sums})

    def updating(self) -> Graph:
        net = Network()
        weights = {name: net.input(name, x.shape) for name, x in self.learned.items()}
        gradients = [
            (name, net.input(slot_of(GRADIENT, name), x.shape)) for name, x in weights.items()
        ]
        return net.finish(self._updates(net, weights, gradients))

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


def _clipped(net: Network, gradients: Mapping[str, Value], limit: float) -> dict[str, Value]:
    squares = (total(net, net.map(lambda g: g * g, x)) for x in gradients.values())
    norm = net.map(partial(call, "sqrt"), reduce(partial(net.map, operator.add), squares))
    factor = net.map(lambda n: call("select", call("less", limit, n), limit / n, 1.0), norm)
    return {name: net.map(operator.mul, x, factor) for name, x in gradients.items()}
