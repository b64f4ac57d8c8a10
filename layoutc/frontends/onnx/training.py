"""An ONNX model as it trains: with parameters, dropout and batch statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx

from layoutc.building.trainable import DATA, WEIGHTS, Trainable
from layoutc.errors import ModelError
from layoutc.frontends.onnx.control.sequences import Held
from layoutc.frontends.onnx.functions import opset_of
from layoutc.frontends.onnx.importer import declared_shapes
from layoutc.frontends.onnx.layer import OnnxLayer, dtype_of, inputs_behind
from layoutc.frontends.onnx.scope import Scope
from layoutc.ir import DType, Formula, Input, Shape, Value, require


def leave_training_mode(model: onnx.ModelProto) -> None:
    for node in [*model.graph.node, *(x for own in model.functions for x in own.node)]:
        if node.op_type == "Dropout":
            del node.input[2:]
        elif node.op_type == "BatchNormalization":
            del node.output[1:]
            for attribute in [x for x in node.attribute if x.name == "training_mode"]:
                node.attribute.remove(attribute)


@dataclass(frozen=True)
class TrainingScope(Scope):
    """A scope that reads initializers as parameters, and layers in their training mode.

    `batches` are the size that the model declares, if it does, and the one that it trains at.
    """

    net: Trainable
    batches: tuple[int | str, int] = ("", 1)

    def lookup(self, name: str) -> Held:
        if isinstance(self.tensors.get(name), onnx.TensorProto) and (
            own := self.net.parameters.get(WEIGHTS + name)
        ):
            self.tensors[name] = self.net.parameter(name, lambda: own)
        return super().lookup(name)

    def converted(self, layer: OnnxLayer) -> Value | Sequence[Value]:
        match layer.proto.op_type:
            case "BatchNormalization":
                return self._batchnorm(layer)
            case "Dropout":
                data, ratio = layer.input(), layer.scalar("ratio", 1, 0.5)
                return self.net.dropout(data, ratio) if self.net.is_training and ratio else data
            case "Reshape":
                return super().converted(self._with_own_batch(layer))
        return super().converted(layer)

    def _batchnorm(self, layer: OnnxLayer) -> Value:
        net, (data, scale, bias, *running) = self.net, layer.all_inputs()
        epsilon, kept = layer.attribute("epsilon", 1e-5), layer.attribute("momentum", 0.9)
        names = [x.node.op.name for x in running if isinstance(x.node.op, Input)]
        require(len(names) == 2, "its running statistics are not float32 initializers")
        if not (net.is_training and net.parameters[names[0]].is_statistic):
            return net.batchnorm(data, scale, bias, running[0], running[1], epsilon)
        (mean, variance), count = net.batch_statistics(data), data.type.size // data.shape[1]
        # PyTorch, whose models these mostly are, gathers the unbiased variance.
        factors = 1, count / max(count - 1, 1)
        for name, new, factor in zip(names, (mean, variance), factors, strict=True):
            net.update(name.removeprefix(WEIGHTS), partial(_averaged, kept, factor), new)
        return net.batchnorm(data, scale, bias, mean, variance, epsilon)

    def _with_own_batch(self, layer: OnnxLayer) -> OnnxLayer:
        """Exporters write a fixed batch into the shapes that they flatten to."""
        (declared, own), data, shape = self.batches, layer.input(), layer.setting("shape", 1)
        is_batched = data.shape[:1] == (own,) and any(
            x.startswith(DATA) for x in inputs_behind(data)
        )
        if not is_batched or shape[:1] != [declared]:
            return layer
        return replace(layer, inputs=[data, self.net.constant([own, *shape[1:]], DType.i64)])


def _averaged(kept: float, factor: float, old: Formula, new: Formula) -> Formula:
    return old * kept + new * (factor * (1 - kept))


def import_trainable(
    model: onnx.ModelProto, net: Trainable, inputs: Mapping[str, Value | Shape]
) -> dict[str, Value]:
    """The model's outputs. An input that is given as a shape becomes the net's data."""
    graph, declared = model.graph, declared_shapes(model)
    shapes = {name: x for name, x in inputs.items() if not isinstance(x, Value)}
    first, shape = next(iter(shapes.items()))
    scope = TrainingScope(
        net,
        {(f.domain, f.name, f.overload): f for f in model.functions},
        opset_of(model),
        {x.name: x for x in graph.initializer},
        batches=((declared[first] or ("",))[0], shape[0]),
    )
    types = {x.name: x.type.tensor_type.elem_type for x in graph.input}
    for name, given in inputs.items():
        dtype = dtype_of(types[name])
        value = given if isinstance(given, Value) else net.input(DATA + name, given, dtype)
        if value.type.dtype is not dtype:
            raise ModelError(f"input {name!r} is {dtype}, and only float32 can be carried")
        scope.tensors[name] = value
    names, outputs = [x.name for x in graph.output], {}
    for name, output in zip(names, scope.run(graph.node, names), strict=True):
        if not output or output.type.dtype is not DType.f32:
            raise ModelError("only a model with float32 outputs can be trained")
        outputs[name] = output
    return outputs
