"""Converters for the layers that differ in training, and for those that only it has."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layoutc.building import losses
from layoutc.building.trainable import Trainable
from layoutc.frontends.caffe.layer import CONVERTERS, CaffeLayer, axis_of
from layoutc.frontends.caffe.training.blobs import Blobs
from layoutc.frontends.caffe.weights import Blob
from layoutc.ir import DType, Formula, Shape, Value, call, require
from layoutc.ops import Reduce, Softmax
from layoutc.protos import Proto, enum_name


@dataclass(frozen=True)
class TrainingLayer(CaffeLayer):
    """A layer whose blobs are parameters to learn, and not constants."""

    net: Trainable
    blobs: Blobs

    @property
    def is_training(self) -> bool:
        return super().is_training if self.proto.HasField("phase") else self.net.is_training

    def weights(self, *blobs: Blob) -> list[Value]:
        return self.blobs.values(self.net, self.proto, blobs) if blobs else []

    def first_states(self, count: int, shape: Shape) -> Sequence[Value]:
        return [self.net.carried(self._state(at), shape) for at in range(count)]

    def keep_states(self, last: Sequence[Value]) -> None:
        for at, state in enumerate(last):
            self.net.carry(self._state(at), state)

    def _state(self, number: int) -> str:
        return f"{self.proto.name}/{number}"


def dropout(layer: TrainingLayer) -> Value:
    data, ratio = layer.bottom(), layer.proto.dropout_param.dropout_ratio
    return layer.net.dropout(data, ratio) if layer.is_training and ratio else data


def batchnorm(layer: TrainingLayer) -> Value | Sequence[Value]:
    net, bottom, param = layer.net, layer.bottom(), layer.proto.batch_norm_param
    data = bottom if bottom.type.rank > 1 else net.reshape(bottom, (bottom.type.size, 1))
    vector, kept = data.shape[1:2], param.moving_average_fraction
    layer.weights(Blob.offsets(vector), Blob.factors(vector), Blob.factors((1,)))
    if (
        not net.is_training
        or param.use_global_stats
        or not (layer.is_training or param.HasField("use_global_stats"))
    ):
        return CONVERTERS["BatchNorm"](layer)
    (mean, variance), count = net.batch_statistics(data), data.type.size // data.shape[1]
    means, variances, weight = (name for name, _ in layer.blobs.of_layer[layer.proto.name])
    net.update(means, lambda old, new: old * kept + new, mean)
    net.update(variances, lambda old, new: old * kept + new * (count / max(count - 1, 1)), variance)
    net.update(weight, lambda old: old * kept + 1)
    one, zero = (net.full(vector, number, DType.f32) for number in (1, 0))
    return net.reshape(net.batchnorm(data, one, zero, mean, variance, param.eps), bottom.shape)


def pooling(layer: TrainingLayer) -> Value | Sequence[Value]:
    is_stochastic = enum_name(layer.proto.pooling_param, "pool") == "STOCHASTIC"
    require(not (is_stochastic and layer.is_training), "stochastic pooling cannot be trained")
    return CONVERTERS["Pooling"](layer)


def softmax_loss(layer: TrainingLayer) -> Sequence[Value]:
    net, (scores, labels), param = layer.net, layer.take(2), layer.proto.loss_param
    axis = axis_of(layer.proto.softmax_param.axis, scores)
    classes = losses.Classes.of(net, scores, labels, axis, _ignored(param))
    loss = _normalised(layer, classes.cross_entropy(), classes.counts, axis, "VALID")
    return [loss, net.add(Softmax((axis,)), scores)][: len(layer.proto.top)]


def sigmoid_loss(layer: TrainingLayer) -> Value:
    net, (logits, targets) = layer.net, layer.take(2)
    counts = losses.counted(
        net, losses.alike(net, targets, logits), _ignored(layer.proto.loss_param)
    )
    each = net.map(operator.mul, losses.sigmoid_cross_entropies(net, logits, targets), counts)
    return _normalised(layer, each, counts, 1, "BATCH_SIZE")


def euclidean_loss(layer: TrainingLayer) -> Value:
    return _per_sample(layer, losses.squared_errors(layer.net, *layer.take(2)))


def hinge_loss(layer: TrainingLayer) -> Value:
    net, (bottom, labels) = layer.net, layer.take(2)
    scores = net.reshape(bottom, (bottom.shape[0], bottom.type.size // bottom.shape[0]))
    is_labelled = losses.Classes.of(net, scores, labels, 1).is_labelled
    margins = net.map(
        lambda own, x: call("max", 1 + call("select", own, -x, x), 0), is_labelled, scores
    )
    is_squared = enum_name(layer.proto.hinge_loss_param, "norm") == "L2"
    return _per_sample(layer, net.map(lambda x: x * x, margins) if is_squared else margins)


def contrastive_loss(layer: TrainingLayer) -> Value:
    net, (left, right, similar), param = (
        layer.net,
        layer.take(3),
        layer.proto.contrastive_loss_param,
    )
    squares = net.map(lambda a, b: (a - b) * (a - b), left, losses.alike(net, right, left))
    distances = net.add(Reduce(tuple(range(1, left.type.rank)), "sum"), squares)

    def each(squared: Formula, is_similar: Formula) -> Formula:
        short = call(
            "max", param.margin - (squared if param.legacy_version else call("sqrt", squared)), 0
        )
        apart = short if param.legacy_version else short * short
        return call("select", call("equal", is_similar, 0), apart, squared) * 0.5

    return _per_sample(layer, net.map(each, distances, losses.alike(net, similar, distances)))


def accuracy(layer: TrainingLayer) -> Value:
    net, (scores, labels), param = layer.net, layer.take(2), layer.proto.accuracy_param
    require(len(layer.proto.top) == 1, "accuracy for each class is not supported")
    classes = losses.Classes.of(net, scores, labels, axis_of(param.axis, scores), _ignored(param))
    return _over(net, classes.hits(param.top_k), classes.counts)


def _ignored(param: Proto) -> int | None:
    return param.ignore_label if param.HasField("ignore_label") else None


def _normalised(layer: TrainingLayer, each: Value, counts: Value, axis: int, default: str) -> Value:
    net, param, mode = layer.net, layer.proto.loss_param, default
    if param.HasField("normalization"):
        mode = enum_name(param, "normalization")
    elif param.HasField("normalize"):
        mode = "VALID" if param.normalize else "BATCH_SIZE"
    if mode == "VALID":
        return _over(net, each, counts)
    divisor = {"FULL": each.type.size, "BATCH_SIZE": math.prod(each.shape[:axis]), "NONE": 1}[mode]
    return net.map(lambda x: x / divisor, losses.total(net, each))


def _over(net: Trainable, each: Value, counts: Value) -> Value:
    return net.map(
        lambda x, n: x / call("max", n, 1), losses.total(net, each), losses.total(net, counts)
    )


def _per_sample(layer: TrainingLayer, each: Value) -> Value:
    return layer.net.map(lambda x: x / each.shape[0], losses.total(layer.net, each))


TRAINING_CONVERTERS: dict[str, Callable[[TrainingLayer], Value | Sequence[Value]]] = {
    "Accuracy": accuracy,
    "BatchNorm": batchnorm,
    "ContrastiveLoss": contrastive_loss,
    "Dropout": dropout,
    "EuclideanLoss": euclidean_loss,
    "HingeLoss": hinge_loss,
    "Pooling": pooling,
    "SigmoidCrossEntropyLoss": sigmoid_loss,
    "SoftmaxWithLoss": softmax_loss,
}
