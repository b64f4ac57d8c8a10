"""A softmax over very many classes: sampled in training, and a chunk at a time in testing."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from layoutc.building.trainable import Trainable
from layoutc.errors import ModelError
from layoutc.ir import Arg, DType, Formula, Op, Value, call
from layoutc.ops import Concat, Detach, Dimshuffle, Elementwise, MatMul, Reduce, Reshape
from layoutc.ops.axes import matching_axis, replace_at

_ADD = Elementwise(Arg(0) + Arg(1))
_LOG_SOFTMAX = Elementwise(Arg(0) - Arg(1) - Arg(2))  # less the maximum, and the log of the sum
_MOST_CHUNKS, _CHUNK_SCORES = 32, 1 << 18


@dataclass(frozen=True)
class OutputLayer:
    """The dense layer that gives a model's scores, with a row of `hidden` for each label.

    Its `table` has a row for each class. Labels and results are columns.
    """

    net: Trainable
    hidden: Value
    table: Value
    bias: Value | None

    @classmethod
    def behind(cls, net: Trainable, scores: Value, axis: int) -> "OutputLayer":
        """`axis` is that of the classes."""
        value, bias, classes = scores, None, scores.shape[axis]
        moves: list[tuple[Op, int]] = []
        class_axis: int | None = axis
        while class_axis is not None and value.shape[class_axis] == classes:
            op, inputs = value.node.op, value.node.inputs
            if _is_dense_layer(value, class_axis):
                hidden = _moved_alike(net, inputs[0], moves[::-1], axis)
                return cls(net, hidden, _by_class(net, _unshaped(inputs[1], 2)), bias)
            if isinstance(op, Dimshuffle | Reshape):
                moves.append((op, class_axis))
                value, class_axis = inputs[0], _axis_before(value, class_axis)
            elif op == _LOG_SOFTMAX and all(x.shape[class_axis] == 1 for x in inputs[1:]):
                value = inputs[0]  # the same shift of every score changes no loss
            elif op == _ADD and not bias:
                bias, value = sorted(inputs, key=lambda x: x.type.size)
                if not bias.shape[class_axis] == bias.type.size == classes:
                    break
                bias = net.reshape(_unshaped(bias, 1), (classes,))
            else:
                break
        raise ModelError(
            "sampled_classes needs scores that come straight from a dense layer: a MatMul or a "
            "Gemm whose outputs are the classes, and perhaps a bias"
        )

    def sampled_cross_entropy(self, labels: Value, count: int) -> Value:
        """The sum over all other classes is estimated from `count` that the rows share.

        They are drawn by Zipf's law, with replacement, and weighed by how unlikely each was.
        """
        net, classes = self.net, self.table.shape[0]
        drawn = net.random((count, 1), partial(_log_uniform, classes))
        offsets = net.map(partial(_minus_log_expectation, classes, count), drawn)
        own = self._sum(net.map(operator.mul, self.hidden, self._rows(self.table, labels)))
        if self.bias:
            own = net.map(operator.add, own, self._rows(self.bias, labels))
            offsets = net.map(operator.add, offsets, self._rows(self.bias, drawn))
        scores = self._scores(self._rows(self.table, drawn))
        others = net.map(
            lambda x, offset, label, id: call(
                "select", call("equal", label, id), -math.inf, x + offset
            ),
            scores,
            net.reshape(offsets, (1, count)),
            net.cast(labels, DType.f32),
            net.reshape(net.cast(drawn, DType.f32), (1, count)),
        )
        top = net.add(Detach(), net.map(partial(call, "max"), self._max(others), own))
        rest = self._sum(net.map(lambda x, m: call("exp", x - m), others, top))
        return net.map(
            lambda s, x, m: call("log", s + call("exp", x - m)) + (m - x), rest, own, top
        )

    def cross_entropy_and_hits(self, labels: Value) -> tuple[Value, Value]:
        """Over all classes, with no tensor of all their scores."""
        net, classes = self.net, self.table.shape[0]
        width = max(-(-classes // _MOST_CHUNKS), _CHUNK_SCORES // labels.shape[0], 1)
        labels = net.cast(labels, DType.f32)
        chunks = (
            self._chunk(labels, range(classes)[at : at + width]) for at in range(0, classes, width)
        )
        owns, rivals, tops, sums = (net.add(Concat(1), *x) for x in zip(*chunks, strict=True))
        own, top = self._sum(owns), self._max(tops)
        total = self._sum(net.map(lambda s, t, m: s * call("exp", t - m), sums, tops, top))
        rival = self._max(rivals)
        hits = net.map(lambda r, x: call("select", call("less", r, x), 1.0, 0.0), rival, own)
        return net.map(lambda s, m, x: call("log", s) + (m - x), total, top, own), hits

    def _chunk(self, labels: Value, classes: range) -> Sequence[Value]:
        """The label's score or 0, the best other, the best of all, and the powers below that."""
        net = self.net
        scores = self._scores(net.slice(self.table, 0, classes))
        if self.bias:
            scores = net.map(operator.add, scores, net.slice(self.bias, 0, classes))

        def by_label(own: Formula | float, other: Formula | float) -> Value:
            formula = call("select", call("equal", Arg(1), Arg(2)), own, other)
            return net.add(Elementwise(formula), scores, labels, net.constant([classes], DType.f32))

        top = self._max(scores)
        powers = self._sum(net.map(lambda x, m: call("exp", x - m), scores, top))
        return self._sum(by_label(Arg(0), 0.0)), self._max(by_label(-math.inf, Arg(0))), top, powers

    def _scores(self, rows: Value) -> Value:
        return self.net.add(MatMul(), self.hidden, self.net.transpose(rows, (1, 0)))

    def _rows(self, table: Value, indices: Value) -> Value:
        if table.type.rank == 2:
            return self.net.gather(table, {0: indices}, in_range=True)
        flat = self.net.reshape(indices, indices.shape[:1])
        return self.net.reshape(self.net.gather(table, {0: flat}, in_range=True), indices.shape)

    def _sum(self, values: Value) -> Value:
        return self.net.add(Reduce((1,), "sum"), values)

    def _max(self, values: Value) -> Value:
        return self.net.add(Reduce((1,), "max"), values)


def _log_uniform(classes: int, bits: Formula) -> Formula:
    """Class k has the chance log((k + 2) / (k + 1)) / log(classes + 1)."""
    exponent = (call("f64", bits) + 0.5) * (math.log(classes + 1) / 2**32)
    return call("i64", call("exp", exponent)) - 1


def _minus_log_expectation(classes: int, count: int, drawn: Formula) -> Formula:
    expectation = call("log1p", 1 / (call("f32", drawn) + 1)) * (count / math.log(classes + 1))
    return -call("log", expectation)


def _is_dense_layer(scores: Value, class_axis: int) -> bool:
    """Whether they are a product with one matrix, whose columns are the classes."""
    if scores.node.op != MatMul() or class_axis != scores.type.rank - 1:
        return False
    _, weights = scores.node.inputs
    return math.prod(weights.shape[:-2]) == 1


def _axis_before(moved: Value, axis: int) -> int | None:
    """Which of its input's axes a dimshuffle or a reshape has made this one, if any."""
    if isinstance(op := moved.node.op, Dimshuffle):
        return op.perm[axis]
    return matching_axis(moved.shape, axis, moved.node.inputs[0].shape)


def _moved_alike(
    net: Trainable, hidden: Value, moves: Sequence[tuple[Op, int]], axis: int
) -> Value:
    """As the scores were moved, so that its rows come in the order of the labels."""
    width = hidden.shape[-1]
    for op, class_axis in moves:
        alike = Reshape(replace_at(op.shape, class_axis, width)) if isinstance(op, Reshape) else op
        hidden = net.add(alike, hidden)
    last = net.transpose(hidden, (*(x for x in range(hidden.type.rank) if x != axis), axis))
    return net.reshape(last, (hidden.type.size // width, width))


def _unshaped(value: Value, rank: int) -> Value:
    """Without the axes of size 1 that were put in front of it to broadcast."""
    while (
        isinstance(value.node.op, Reshape)
        and value.node.inputs[0].shape[-rank:] == value.shape[-rank:]
    ):
        (value,) = value.node.inputs
    return value


def _by_class(net: Trainable, weights: Value) -> Value:
    if weights.node.op == Dimshuffle((1, 0)):
        return weights.node.inputs[0]
    return net.transpose(net.reshape(weights, weights.shape[-2:]), (1, 0))
