"""The loss that a `Trainer` puts on a model's output."""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import Literal, get_args

from layoutc.building import losses
from layoutc.building.trainable import Trainable
from layoutc.errors import ModelError, UsageError
from layoutc.ir import Arg, DType, Value, call
from layoutc.ir.formula import sigmoid
from layoutc.ops import Dimshuffle, Elementwise, Reduce, Reshape, Softmax
from layoutc.train.sampled_softmax import OutputLayer

Loss = Literal["softmax", "euclidean", "sigmoid"]
LABELS = "labels"
COUNTED = "counted"  # the share of a sample's labels that are not ignored

_MOST_CLASSES = 1 << 24  # labels are fed as float32, which holds no more whole numbers


@dataclass(frozen=True)
class Objective:
    """For "softmax", classes lie along `class_axis`, and every other position has a label.

    With `sampled_classes`, training compares each label with so many others, and not with all.
    """

    loss: Loss = "softmax"
    class_axis: int = 1
    ignore_label: int | None = None
    sampled_classes: int = 0

    def __post_init__(self) -> None:
        if self.loss not in get_args(Loss):
            raise UsageError(f"loss must be one of {', '.join(get_args(Loss))}, not {self.loss!r}")
        options = self.class_axis, self.ignore_label, self.sampled_classes
        if self.loss != "softmax" and options != (1, None, 0):
            raise UsageError(
                "class_axis, ignore_label and sampled_classes are for the softmax loss"
            )
        if not all(isinstance(x or 0, Integral) for x in options) or self.sampled_classes < 0:
            raise UsageError("class_axis, ignore_label and sampled_classes must be whole numbers")

    def classes(self, output: Value) -> int:
        """0 where labels are not classes."""
        return output.shape[self.class_axis] if self.loss == "softmax" else 0

    def mean_loss(self, net: Trainable, output: Value, batch: int) -> Value:
        each = self.metrics(net, output, batch)
        total = losses.total(net, each["loss"])
        if self.ignore_label is None:
            return net.map(lambda x: x / batch, total)
        # A batch in which every label is ignored has no loss, and no gradient.
        counted = losses.total(net, each[COUNTED])
        return net.map(lambda x, n: x / call("select", call("less", 0, n), n, 1.0), total, counted)

    def metrics(self, net: Trainable, output: Value, batch: int) -> dict[str, Value]:
        """Figures for each sample, to which ignored labels add 0."""
        net.sources, rank = (), output.type.rank
        if output.shape[:1] != (batch,) or (self.loss == "softmax" and rank < 2):
            raise ModelError(
                f"the output has shape {output.shape}, which is not a batch of predictions"
            )
        rest = tuple(range(1, rank))
        if self.loss != "softmax":
            is_squared, scores = self.loss == "euclidean", self._before_sigmoid(net, output)
            function = losses.squared_errors if is_squared else losses.sigmoid_cross_entropies
            errors = function(net, scores, net.input(LABELS, scores.shape))
            return {"loss": net.add(Reduce(rest, "sum"), errors)}
        if not 0 < abs(self.class_axis) < rank:
            raise UsageError(
                f"class_axis cannot be {self.class_axis}: the output has shape {output.shape}, "
                "with the batch first"
            )
        axis = self.class_axis % rank
        if (count := output.shape[axis]) > _MOST_CLASSES:
            raise ModelError(
                f"the output has {count:,} classes, and the limit is {_MOST_CLASSES:,}"
            )
        labels = net.input(LABELS, (*output.shape[:axis], *output.shape[axis + 1 :]))
        scores = _before_softmax(net, output, axis)
        if self.sampled_classes:
            return self._of_many_classes(OutputLayer.behind(net, scores, axis), labels, batch)
        classes = losses.Classes.of(net, scores, labels, axis, self.ignore_label)
        each = {"loss": classes.cross_entropy(), "accuracy": classes.hits()}
        each |= {} if self.ignore_label is None else {COUNTED: classes.counts}
        return {name: net.add(Reduce(rest, "mean"), value) for name, value in each.items()}

    def _of_many_classes(self, layer: OutputLayer, labels: Value, batch: int) -> dict[str, Value]:
        net = layer.net
        labels = net.reshape(labels, (labels.type.size, 1))
        counts = losses.counted(net, labels, self.ignore_label)
        indices = net.cast(net.map(operator.mul, labels, counts), DType.i64)
        if net.is_training:
            each = {"loss": layer.sampled_cross_entropy(indices, self.sampled_classes)}
        else:
            loss, hits = layer.cross_entropy_and_hits(indices)
            each = {"loss": loss, "accuracy": hits}
        each = {name: net.map(operator.mul, value, counts) for name, value in each.items()}
        each |= {} if self.ignore_label is None else {COUNTED: counts}
        shape = batch, labels.type.size // batch
        return {k: net.add(Reduce((1,), "mean"), net.reshape(x, shape)) for k, x in each.items()}

    def _before_sigmoid(self, net: Trainable, output: Value) -> Value:
        last, moves = _before_moves(output)
        if self.loss != "sigmoid" or last.node.op != Elementwise(sigmoid(Arg(0))):
            return output
        return _moved(net, last.node.inputs[0], moves)


def _before_softmax(net: Trainable, output: Value, axis: int) -> Value:
    """The loss applies a last softmax itself."""
    last, moves = _before_moves(output)
    if not isinstance(last.node.op, Softmax):
        return output
    shape, axes = last.shape, last.node.op.axes
    span = math.prod(shape[: min(axes)]), math.prod(shape[at] for at in axes)
    is_along = span == (math.prod(output.shape[:axis]), output.shape[axis])
    if not is_along or any(isinstance(op, Dimshuffle) for op in moves):
        raise ModelError(
            f"the loss takes classes along axis {axis}, and the model's last softmax runs along "
            "another. Give class_axis=, or export the model without it."
        )
    return _moved(net, last.node.inputs[0], moves)


def _before_moves(value: Value) -> tuple[Value, list[Reshape | Dimshuffle]]:
    moves: list[Reshape | Dimshuffle] = []
    while isinstance(op := value.node.op, Reshape | Dimshuffle):
        moves.insert(0, op)
        (value,) = value.node.inputs
    return value, moves


def _moved(net: Trainable, value: Value, moves: list[Reshape | Dimshuffle]) -> Value:
    return reduce(lambda x, op: net.add(op, x), moves, value)
