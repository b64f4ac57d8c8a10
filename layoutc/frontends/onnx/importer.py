"""From a ModelProto to a graph."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any

import onnx
from google.protobuf.message import Message

from layoutc.building.network import Network
from layoutc.errors import ModelError, UsageError
from layoutc.frontends.dimensions import Declared
from layoutc.frontends.interface import Interface, refuse_unread
from layoutc.frontends.model_graph import ModelGraph
from layoutc.frontends.onnx.early_stopping import stopped_early
from layoutc.frontends.onnx.functions import opset_of
from layoutc.frontends.onnx.layer import holder_of
from layoutc.frontends.onnx.ordering import cut_at, loop_labels, needed_nodes, reads
from layoutc.frontends.onnx.scope import Scope, blaming
from layoutc.frontends.onnx.small_types import small_type
from layoutc.frontends.shapes import free_batch_axes
from layoutc.ir import DType, InvalidIR, require

OLDEST_OPSET = 7


def import_model(
    model: onnx.ModelProto, inputs: Sequence[onnx.ValueInfoProto], interface: Interface
) -> ModelGraph:
    """`inputs` declares the model's own, and the inner tensors that take their place."""
    require_tensors(model, interface.outputs)
    graph, net = model.graph, Network()
    wanted = list(interface.outputs or (output.name for output in graph.output))
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    loops = loop_labels(model) - {x.name for x in inputs}
    most_trips = {name: int(high) for name, (_, high) in interface.bounds.items() if name in loops}
    scope = Scope(
        net,
        functions,
        opset_of(model),
        {x.name: x for x in graph.initializer},
        most_trips=most_trips,
    )
    nodes = needed_nodes(cut_at(graph.node, interface.inputs), wanted)
    scope.check(nodes)
    _check_opset(scope.opset, nodes)

    declared, constants = {x.name: x for x in inputs}, {}
    needed = _needed_inputs(declared, nodes, wanted, interface)
    shapes = interface.without_bounds(loops).input_shapes(net, shapes_of(inputs), needed)
    for name, shape in shapes.items():
        with blaming(f"input {name!r}"):
            dtype = _dtype_of_input(declared[name])
            if name in interface.constants:
                constants[name] = interface.constant(name, shape, dtype)
                value = net.expand(net.constant(constants[name]), shape)
            else:
                value = net.input(name, shape, dtype)
                if name in interface.bounds:
                    net.bound(value, *interface.bounds[name])
            if small := small_type(declared[name].type.tensor_type.elem_type):
                scope.small_types[value] = small
            scope.tensors[name] = value
    weights = {x.name: x for x in graph.initializer if x.name not in declared}
    nodes = stopped_early(nodes, wanted, weights)
    results = zip(wanted, scope.run(nodes, wanted), strict=True)
    returned = {name: value for name, value in results if value}
    require(
        returned and returned.keys() == set(wanted), "the model has no outputs, or an empty one"
    )
    read = net.finish(returned).pruned()
    free = {name: axis for name, axis in batch_axes(inputs, interface).items() if name in needed}
    # Only a free batch needs a second reading, so only then is the file kept in memory.
    source = (model, inputs) if free else (onnx.ModelProto(), [])
    return ModelGraph(
        read.nodes,
        read.outputs,
        reread=lambda shapes: import_model(*source, interface.with_shapes(shapes)),
        batch_axes=free,
        constants=constants,
        bounds=interface.bounds,
        is_batch_open=bool(free)
        and all(
            _is_open(declared[x], a, read.inputs[x].shape[a], interface) for x, a in free.items()
        ),
    )


def _is_open(input: onnx.ValueInfoProto, axis: int, size: int, interface: Interface) -> bool:
    """Whether a free batch is 1 for want of anything that says otherwise."""
    declared = _declared_shape(input)
    names = {input.name, declared[axis] if declared else ""}
    return size == 1 and names.isdisjoint(interface.shapes)


def own_inputs(model: onnx.ModelProto, fixed: Collection[str] = ()) -> list[onnx.ValueInfoProto]:
    """An input that has an initializer is a weight, unless the caller fixes it anew."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [x for x in model.graph.input if x.name not in weights or x.name in fixed]


def declared_shapes(model: onnx.ModelProto) -> dict[str, Declared]:
    return shapes_of(own_inputs(model))


def batch_axes(inputs: Sequence[onnx.ValueInfoProto], interface: Interface) -> dict[str, int]:
    return free_batch_axes(shapes_of(x for x in inputs if x.name not in interface.constants))


def require_tensors(model: onnx.ModelProto, names: Sequence[str]) -> None:
    graph = model.graph
    tensors = {x.name for x in graph.initializer} | {x.name for x in graph.input}
    tensors.update(name for node in graph.node for name in node.output)
    if unknown := [name for name in names if not name or name not in tensors]:
        raise UsageError(f"the model has no tensor named {', '.join(map(repr, unknown))}")


def _needed_inputs(
    declared: Collection[str],
    nodes: Sequence[onnx.NodeProto],
    outputs: Sequence[str],
    interface: Interface,
) -> list[str]:
    """An uncut model keeps all its inputs, since its callers pass them."""
    if not interface.inputs:
        return list(declared)
    read = {name for node in nodes for name in reads(node)}.union(outputs)
    refuse_unread([name for name in interface.inputs if name not in read])
    others = [name for name in declared if name in read and name not in interface.inputs]
    return [*interface.inputs, *others]


def _dtype_of_input(input: onnx.ValueInfoProto) -> DType:
    try:
        require(input.type.HasField("tensor_type"), "it is not a tensor, as every input must be")
        return holder_of(input.type.tensor_type.elem_type)
    except InvalidIR as error:
        raise InvalidIR(f"{error}. Cut the model after it with --inputs TENSOR,...") from None


def require_text(model: onnx.ModelProto) -> None:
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


def shapes_of(inputs: Iterable[onnx.ValueInfoProto]) -> dict[str, Declared]:
    return {input.name: _declared_shape(input) for input in inputs}


def _declared_shape(input: onnx.ValueInfoProto) -> Declared:
    if not input.type.HasField("tensor_type"):
        return ()  # its type is refused, if it is needed
    tensor = input.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
        for dim in tensor.shape.dim
    )
