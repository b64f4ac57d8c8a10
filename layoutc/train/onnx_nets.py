"""An ONNX model with a loss, as it trains and as it is tested."""

import copy
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from layoutc.building.network import Network
from layoutc.building.trainable import WEIGHTS, Trainable
from layoutc.errors import ModelError, UsageError
from layoutc.frontends.onnx.external_data import load_external_data
from layoutc.frontends.onnx.importer import declared_shapes
from layoutc.frontends.onnx.loader import parse_model
from layoutc.frontends.onnx.parameters import parameters_of, untie
from layoutc.frontends.onnx.training import import_trainable
from layoutc.frontends.shapes import Dimensions
from layoutc.ir import Shape, Value
from layoutc.ir.sizes import is_fixed
from layoutc.train.entry_points import Nets
from layoutc.train.objective import Objective

Samples = Shape | Mapping[str, Shape] | None


@dataclass(frozen=True)
class Feeding:
    """How a model's inputs are fed: by the caller, or from an output of the batch before.

    `samples` are shapes without their batch. `carried` maps outputs to inputs.
    """

    batch: int
    samples: Samples = None
    carried: Mapping[str, str] = field(default_factory=dict)

    def fed(self, model: onnx.ModelProto) -> list[str]:
        return [name for name in declared_shapes(model) if name not in self.carried.values()]

    def scores(self, model: onnx.ModelProto) -> str:
        """The output that the loss takes."""
        outputs, inputs = [x.name for x in model.graph.output], declared_shapes(model)
        for output, name in self.carried.items():
            if output not in outputs or name not in inputs:
                raise UsageError(
                    f"carry maps outputs to inputs, not {output!r} to {name!r}. The outputs are "
                    f"{outputs}, and the inputs {list(inputs)}."
                )
        if len(set(self.carried.values())) < len(self.carried):
            raise UsageError("carry maps two outputs to one input")
        if len(rest := [x for x in outputs if x not in self.carried]) != 1 or not self.fed(model):
            raise ModelError(
                "the trainer takes a model with an input and one output, besides those that "
                f"carry= names. This one has the inputs {self.fed(model)} and the outputs {rest}."
            )
        return rest[0]

    def shapes(self, model: onnx.ModelProto) -> dict[str, Shape]:
        declared, fed, samples = declared_shapes(model), self.fed(model), self.samples
        if not isinstance(samples, Mapping):
            if samples is not None and len(fed) > 1:
                raise UsageError(f"the model has the inputs {fed}, so give shape= by name")
            samples = {} if samples is None else {fed[0]: samples}
        if unknown := samples.keys() - set(fed):
            raise UsageError(f"a shape is given for {min(unknown)!r}, but the inputs are {fed}")
        wanted = {name: (self.batch, *sample) for name, sample in samples.items()}
        for name in fed:
            if name not in wanted and (sizes := declared[name]):
                own = tuple(size for size in sizes[1:] if isinstance(size, int))
                wanted |= {name: (self.batch, *own)} if len(own) == len(sizes) - 1 else {}
        if not wanted:
            raise UsageError(
                f"input {fed[0]!r} has no fixed shape. Give a sample's as shape=(3, 224, 224)."
            )
        shapes = Dimensions(Network(), declared, wanted, {}).shapes(declared)
        for name, shape in shapes.items():
            if not is_fixed(*shape) or 0 in shape:
                raise UsageError(
                    "training takes one positive size for each dimension and no ranges, "
                    f"not {wanted.get(name, shape)}"
                )
            if name in fed and shape[:1] != (self.batch,):
                raise UsageError(f"input {name!r} has no batch of {self.batch}. Give its shape=.")
        return shapes


def own_copy(
    model: str | os.PathLike[str] | onnx.ModelProto,
) -> tuple[onnx.ModelProto, Path | None]:
    """With the path that `nets_of` finds its external data by."""
    if isinstance(model, onnx.ModelProto):
        return copy.deepcopy(model), None
    return parse_model(model), Path(model)


def nets_of(
    model: onnx.ModelProto,
    feeding: Feeding,
    objective: Objective,
    frozen: Collection[str] = (),
    path: Path | None = None,
) -> tuple[Nets, int]:
    """The nets, and for the softmax loss their number of classes."""
    untie(model)
    output, shapes = feeding.scores(model), feeding.shapes(model)
    parameters = parameters_of(model, [frozen] if isinstance(frozen, str) else frozen, path)
    if path:
        load_external_data(model, path, but={name.removeprefix(WEIGHTS) for name in parameters})

    def scores_in(net: Trainable) -> Value:
        inputs: dict[str, Value | Shape] = dict(shapes)
        inputs |= {name: net.carried(name, shapes[name]) for name in feeding.carried.values()}
        results = import_trainable(model, net, inputs)
        for result, name in feeding.carried.items():
            if results[result].shape != shapes[name]:
                raise ModelError(
                    f"output {result!r} has shape {results[result].shape}, so it cannot be "
                    f"carried to input {name!r} of shape {shapes[name]}"
                )
            net.carry(name, results[result])
        return results[output]

    net, test = Trainable(parameters, True), Trainable(parameters, False)
    training = net.finished(objective.mean_loss(net, scores_in(net), feeding.batch), {})
    reports = objective.metrics(test, scores := scores_in(test), feeding.batch)
    return Nets(training, [test.finished(None, reports)], parameters), objective.classes(scores)
