"""Losses and accuracy, for each prediction on its own."""

from dataclasses import dataclass

from layoutc.building.network import Network
from layoutc.building.trainable import Trainable
from layoutc.ir import DType, Formula, Value, call, require
from layoutc.ops import Detach, Reduce
from layoutc.ops.axes import replace_at


def total(net: Network, value: Value) -> Value:
    return net.reshape(net.add(Reduce(tuple(range(value.type.rank)), "sum"), value), ())


def counted(net: Network, labels: Value, ignored: int | None) -> Value:
    """1 for each label that counts, and 0 for the others."""
    if ignored is None:
        return net.full(labels.shape, 1, DType.f32)
    return net.map(
        lambda x: call("select", call("equal", x, ignored), 0.0, 1.0), net.add(Detach(), labels)
    )


@dataclass(frozen=True)
class Classes:
    """Scores along an axis, and which of them each label names. Results have size 1 along it."""

    net: Trainable
    scores: Value
    axis: int
    is_labelled: Value
    counts: Value

    @classmethod
    def of(
        cls, net: Trainable, scores: Value, labels: Value, axis: int, ignored: int | None = None
    ) -> "Classes":
        classes, shape = scores.shape[axis], replace_at(scores.shape, axis, 1)
        require(
            labels.type.size * classes == scores.type.size,
            f"labels of shape {labels.shape} do not fit scores of shape {scores.shape}",
        )
        labels = net.add(Detach(), net.cast(net.reshape(labels, shape), DType.f32))
        positions, counts = net.positions(scores, axis, DType.f32), counted(net, labels, ignored)
        own = cls(
            net, scores, axis, net.map(lambda a, b: call("equal", a, b), labels, positions), counts
        )
        found = own._sum(net.cast(own.is_labelled, DType.f32))
        strays = total(net, net.map(lambda c, f: c * (1 - f), counts, found))
        where = f" of layer {net.sources[0]!r}" if net.sources else ""
        net.refuse_if(f"a label{where} is not a whole number from 0 to {classes - 1}", strays)
        return own

    def cross_entropy(self) -> Value:
        net = self.net
        largest = net.add(Reduce((self.axis,), "max"), net.add(Detach(), self.scores))
        shifted = net.map(lambda x, m: x - m, self.scores, largest)
        powers = self._sum(net.map(lambda x: call("exp", x), shifted))
        return net.map(
            lambda c, s, x: c * (call("log", s) - x), self.counts, powers, self._labelled(shifted)
        )

    def hits(self, top: int = 1) -> Value:
        """1 where the label's score is among the `top`. Ties count against it."""
        net, scores = self.net, self.net.add(Detach(), self.scores)
        rivals = net.map(
            lambda x, own: call("select", call("less", x, own), 0.0, 1.0),
            scores,
            self._labelled(scores),
        )
        return net.map(
            lambda c, n: call("select", call("less_equal", n, top), c, 0.0),
            self.counts,
            self._sum(rivals),
        )

    def _labelled(self, values: Value) -> Value:
        return self._sum(
            self.net.map(lambda own, x: call("select", own, x, 0.0), self.is_labelled, values)
        )

    def _sum(self, values: Value) -> Value:
        return self.net.add(Reduce((self.axis,), "sum"), values)


def squared_errors(net: Network, predictions: Value, targets: Value) -> Value:
    return net.map(
        lambda x, t: (x - t) * (x - t) * 0.5, predictions, alike(net, targets, predictions)
    )


def sigmoid_cross_entropies(net: Network, logits: Value, targets: Value) -> Value:
    def softplus(x: Formula) -> Formula:
        return call("max", x, 0.0) + call("log1p", call("exp", -call("abs", x)))

    fixed = net.add(Detach(), alike(net, targets, logits))
    return net.map(lambda x, t: softplus(x) - x * t, logits, fixed)


def alike(net: Network, targets: Value, predictions: Value) -> Value:
    require(
        targets.type.size == predictions.type.size and targets.shape[:1] == predictions.shape[:1],
        f"targets of shape {targets.shape} do not fit predictions of shape {predictions.shape}",
    )
    return net.reshape(targets, predictions.shape)
