"""An ONNX model with a loss, as it trains and as it is tested."""

from collections.abc import Collection
from typing import Literal, get_args

import onnx

from layoutc.errors import ModelError, UsageError
from layoutc.frontends import losses
from layoutc.frontends.onnx.importer import declared_shapes
from layoutc.frontends.onnx.training import import_trainable, parameters_of, untie
from layoutc.frontends.shapes import resolve_shapes
from layoutc.frontends.trainable import DATA, WEIGHTS, Trainable
from layoutc.gradients.derivatives import sigmoid
from layoutc.ir import Arg, Graph, Shape, Value
from layoutc.ops import Elementwise, Reduce, Softmax
from layoutc.train.learner import Nets

Loss = Literal["softmax", "euclidean", "sigmoid"]


def nets_of(
    model: onnx.ModelProto, batch: int, sample: Shape | None, loss: Loss, frozen: Collection[str]
) -> Nets:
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
    shape, parameters = resolve_shapes(declared, {name: wanted})[name], parameters_of(model, frozen)
    if unknown := [name for name in frozen if WEIGHTS + name not in parameters]:
        raise UsageError(f"the model has no weights named {unknown[0]!r} to freeze")

    def phase(is_training: bool) -> Graph:
        net = Trainable(parameters, is_training)
        each = _judged(net, import_trainable(model, net, shape), loss, batch)
        if not is_training:
            return net.finished(None, each)
        return net.finished(net.map(lambda x: x / batch, losses.total(net, each["loss"])), {})

    return Nets(phase(True), [phase(False)], parameters)


def _judged(net: Trainable, output: Value, loss: Loss, batch: int) -> dict[str, Value]:
    """Figures for each sample. A loss takes logits, so a last softmax or sigmoid is left out."""
    net.sources = ()
    if output.shape[:1] != (batch,) or (loss == "softmax" and output.type.rank < 2):
        raise ModelError(
            f"the output has shape {output.shape}, which is not a batch of predictions"
        )
    last = {"softmax": Softmax((1,)), "sigmoid": Elementwise(sigmoid(Arg(0)))}.get(loss)
    scores = output.node.inputs[0] if output.node.op == last else output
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
