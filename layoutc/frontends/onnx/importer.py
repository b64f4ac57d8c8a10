"""From a ModelProto to a graph."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from google.protobuf.message import Message

from layoutc.errors import ModelError, UsageError
from layoutc.frontends.network import Network
from layoutc.frontends.onnx.functions import opset_of
from layoutc.frontends.onnx.layer import dtype_of
from layoutc.frontends.onnx.ordering import needed_nodes
from layoutc.frontends.onnx.scope import Scope, blaming
from layoutc.frontends.shapes import Declared, resolve_shapes
from layoutc.ir import Graph, require

OLDEST_OPSET = 7


def import_model(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], outputs: Sequence[str] | None
) -> Graph:
    _require_text(model)
    graph, net = model.graph, Network()
    weights = {tensor.name: tensor for tensor in graph.initializer}
    inputs = {input.name: input for input in graph.input if input.name not in weights}
    tensors = {*weights, *inputs, *(name for node in graph.node for name in node.output)}
    if unknown := [name for name in outputs or () if not name or name not in tensors]:
        raise UsageError(f"the model has no tensor named {', '.join(map(repr, unknown))}")
    wanted = list(outputs or (output.name for output in graph.output))
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    scope = Scope(net, functions, opset_of(model), dict(weights))
    nodes = needed_nodes(graph.node, wanted)
    scope.check(nodes)
    _check_opset(scope.opset, nodes)

    for name, shape in resolve_shapes(declared_shapes(model), shapes).items():
        with blaming(f"input {name!r}"):
            dtype = dtype_of(inputs[name].type.tensor_type.elem_type)
            scope.tensors[name] = net.input(name, shape, dtype)
    results = zip(wanted, scope.run(nodes, wanted), strict=True)
    returned = {name: value for name, value in results if value}
    require(
        returned and returned.keys() == set(wanted), "the model has no outputs, or an empty one"
    )
    return net.finish(returned).pruned()


def declared_shapes(model: onnx.ModelProto) -> dict[str, Declared]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return {x.name: _declared_shape(x) for x in model.graph.input if x.name not in weights}


def _require_text(model: onnx.ModelProto) -> None:
    """Where a name is not UTF-8, protobuf gives bytes in place of text."""
    pending: list[Message] = [*model.opset_import, *model.functions, model.graph]
    for message in pending:
        for field in _fields_with_text(message.DESCRIPTOR):
            held = getattr(message, field.name)
            if isinstance(held, Message):
                pending += [held] * message.HasField(field.name)
            elif field.type == field.TYPE_MESSAGE:
                pending += held
            elif isinstance(held, bytes) or (
                not isinstance(held, str) and bytes in map(type, held)
            ):
                raise ModelError(f"the model is damaged: the {field.name} {held!r} is not text")


@cache
def _fields_with_text(descriptor: Any) -> list[Any]:
    kept = (x for x in descriptor.fields if x.name not in ("doc_string", "metadata_props"))
    return [field for field in kept if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING)]


def _check_opset(opset: int, nodes: Sequence[onnx.NodeProto]) -> None:
    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        raise ModelError(
            f"the model uses opset {opset}, and the onnx package knows only {newest}. Upgrade it."
        )
    standard = {node.op_type for node in nodes if onnx.defs.has(node.op_type, node.domain)}
    # An older model will do if none of its ops has changed since.
    if opset < OLDEST_OPSET and any(_has_changed(op_type, opset) for op_type in standard):
        raise ModelError(
            f"the model uses opset {opset}, and the oldest supported is {OLDEST_OPSET}. "
            "Export it again, or upgrade it with onnx.version_converter."
        )


def _has_changed(op_type: str, opset: int) -> bool:
    return (
        not onnx.defs.has(op_type, OLDEST_OPSET)
        or onnx.defs.get_schema(op_type, OLDEST_OPSET).since_version > opset
    )


def _declared_shape(input: onnx.ValueInfoProto) -> Declared:
    if not input.type.HasField("tensor_type"):
        raise ModelError(f"input {input.name!r} is not a tensor, and only tensors are supported")
    tensor = input.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
        for dim in tensor.shape.dim
    )
