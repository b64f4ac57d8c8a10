"""An ONNX model as it trains: with parameters, dropout and batch statistics."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx

from layoutc.building.trainable import DATA, WEIGHTS, Parameter, Trainable
from layoutc.errors import ModelError
from layoutc.frontends.onnx.control.sequences import Held
from layoutc.frontends.onnx.functions import opset_of
from layoutc.frontends.onnx.importer import declared_shapes
from layoutc.frontends.onnx.layer import OnnxLayer, array_of, dtype_of, inputs_behind
from layoutc.frontends.onnx.scope import Scope
from layoutc.ir import DType, Formula, Input, Shape, Value, require

_LEARNED_AT = {
    **dict.fromkeys(("Conv", "ConvTranspose", "PRelu", "RMSNormalization"), (1, 2)),
    **{f"{kind}Normalization": (1, 2) for kind in ("Batch", "Group", "Instance", "Layer")},
    **dict.fromkeys(("Gemm", "MatMul", "Add", "Mul"), (0, 1, 2)),
}
_RESHAPING = {"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def untie(model: onnx.ModelProto) -> None:
    """Exporters store equal initializers once, under an Identity. In training they part ways."""
    graph, stored = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    for node in [x for x in graph.node if x.op_type == "Identity" and x.input[0] in stored]:
        (copy := graph.initializer.add()).CopyFrom(stored[node.input[0]])
        copy.name = node.output[0]
        graph.node.remove(node)
    # With no Identity, nothing tells merged vectors from a layer that is used twice.
    uses = Counter(name for x in graph.node if "Normalization" in x.op_type for name in x.input[1:])
    if tied := [name for name, count in uses.items() if count > 1 and name in stored]:
        warnings.warn(
            f"normalisations share the initializer {tied[0]!r}, and will train it as one. "
            "If the exporter merged equal ones, export with optimize=False.",
            stacklevel=4,
        )


def parameters_of(model: onnx.ModelProto, frozen: Collection[str]) -> dict[str, Parameter]:
    """The float32 initializers that layers take as weights. A single number is a setting."""
    floats = {x.name: x for x in model.graph.initializer if x.data_type == onnx.TensorProto.FLOAT}
    sources = {x.output[0]: x.input[0] for x in model.graph.node if x.op_type in _RESHAPING}
    parameters = {}
    for node in model.graph.node:
        running = node.input[3:] if node.op_type == "BatchNormalization" else []
        is_gathering = all(name not in frozen for name in running)
        for position, name in enumerate(node.input):
            while name in sources:
                name = sources[name]
            if name not in floats:
                continue
            if running and position > 2:
                own = Parameter(array_of(floats[name]), rate=0, is_statistic=is_gathering)
            elif position in _LEARNED_AT.get(node.op_type, ()):
                own = Parameter(array_of(floats[name]), rate=float(name not in frozen))
            else:
                continue
            if own.initial.size > 1 or node.op_type not in ("Add", "Mul"):
                parameters[WEIGHTS + name] = own
    return parameters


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


def import_trainable(model: onnx.ModelProto, net: Trainable, shape: Shape) -> Value:
    """The one output of a model with one input, which has this shape."""
    graph, ((name, declared),) = model.graph, declared_shapes(model).items()
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    scope = TrainingScope(
        net,
        functions,
        opset_of(model),
        {x.name: x for x in graph.initializer},
        batches=(declared[0] if declared else "", shape[0]),
    )
    dtype = dtype_of(next(x for x in graph.input if x.name == name).type.tensor_type.elem_type)
    scope.tensors[name] = net.input(DATA + "x", shape, dtype)
    (output,) = scope.run(graph.node, [graph.output[0].name])
    if not output or output.type.dtype is not DType.f32:
        raise ModelError("only a model with a float32 output can be trained")
    return output
