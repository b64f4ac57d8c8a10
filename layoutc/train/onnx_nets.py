"""An ONNX model with a loss, as it trains and as it is tested."""

import math
from collections.abc import Collection
from functools import reduce
from typing import Literal, get_args

import onnx

from layoutc.building import losses
from layoutc.building.network import Network
from layoutc.building.trainable import DATA, WEIGHTS, Trainable
from layoutc.errors import ModelError, UsageError
from layoutc.frontends.onnx.importer import declared_shapes
from layoutc.frontends.onnx.training import import_trainable, parameters_of, untie
from layoutc.frontends.shapes import Dimensions
from layoutc.gradients.derivatives import sigmoid
from layoutc.ir import Arg, Shape, Value
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Dimshuffle, Elementwise, Reduce, Reshape, Softmax
from layoutc.train.engine import Nets

Loss = Literal["softmax", "euclidean", "sigmoid"]


def nets_of(
    model: onnx.ModelProto, batch: int, sample: Shape | None, loss: Loss, frozen: Collection[str]
) -> tuple[Nets, int]:
    """The nets, and for the softmax loss their number of classes."""
    if loss not in get_args(Loss):
        raise UsageError(f"loss must be one of {', '.join(get_args(Loss))}, not {loss!r}")
    untie(model)
    if len(declared := declared_shapes(model)) != 1 or len(model.graph.output) != 1:
        raise ModelError("the trainer takes a model with one input and one output")
    ((name, sizes),) = declared.items()
    if sample is None and not (sizes and all(isinstance(size, int) for size in sizes[1:])):
        raise UsageError(
            f"input {name!r} has no fixed shape. Give a sample's as shape=(3, 224, 224)."
        )
    wanted = (batch, *(size for size in sample or (sizes or ())[1:] if not isinstance(size, str)))
    shape = Dimensions(Network(), declared, {name: wanted}, {}).shapes([name])[name]
    if not is_fixed(*shape) or 0 in shape:
        raise UsageError(
            f"training takes one positive size for each dimension and no ranges, not {wanted}"
        )
    parameters = parameters_of(model, frozen)
    if unknown := [name for name in frozen if WEIGHTS + name not in parameters]:
        raise UsageError(f"the model has no weights named {unknown[0]!r} to freeze")

    net, test = Trainable(parameters, True), Trainable(parameters, False)
    each = _metrics(net, import_trainable(model, net, shape), loss, batch)["loss"]
    training = net.finished(net.map(lambda x: x / batch, losses.total(net, each)), {})
    reports = _metrics(test, output := import_trainable(model, test, shape), loss, batch)
    classes = output.shape[1] if loss == "softmax" else 0
    return Nets(training, [test.finished(None, reports)], parameters), classes


def _metrics(net: Trainable, output: Value, loss: Loss, batch: int) -> dict[str, Value]:
    """Figures for each sample."""
    net.sources = ()
    if output.shape[:1] != (batch,) or (loss == "softmax" and output.type.rank < 2):
        raise ModelError(
            f"the output has shape {output.shape}, which is not a batch of predictions"
        )
    scores = _logits(net, output, loss)
    rest = tuple(range(1, scores.type.rank))
    if loss == "softmax":
        classes = losses.Classes.of(
            net, scores, net.input(DATA + "y", (batch, *scores.shape[2:])), 1
        )
        each = {"loss": classes.cross_entropy(), "accuracy": classes.hits()}
        return {name: net.add(Reduce(rest, "mean"), value) for name, value in each.items()}
    function = losses.squared_errors if loss == "euclidean" else losses.sigmoid_cross_entropies
    return {
        "loss": net.add(
            Reduce(rest, "sum"), function(net, scores, net.input(DATA + "y", scores.shape))
        )
    }


def _logits(net: Trainable, output: Value, loss: Loss) -> Value:
    """The output without its last softmax or sigmoid, which the loss applies itself."""
    moves, last = [], output.node
    while isinstance(last.op, Reshape | Dimshuffle):
        moves.append(last.op)
        last = last.inputs[0].node
    if loss == "softmax" and isinstance(last.op, Softmax):
        shape, axes = last.output.shape, last.op.axes
        span = math.prod(shape[: min(axes)]), math.prod(shape[axis] for axis in axes)
        if span != output.shape[:2] or any(isinstance(op, Dimshuffle) for op in moves):
            raise ModelError(
                "the loss takes classes along axis 1, and the model's last softmax runs along "
                "another. Export the model without it."
            )
    elif loss != "sigmoid" or last.op != Elementwise(sigmoid(Arg(0))):
        return output
    return reduce(lambda x, op: net.add(op, x), reversed(moves), last.inputs[0])
