"""Declaring inner tensors as inputs, with the types and the free batch that they would have."""

from collections.abc import Sequence
from contextlib import suppress

import onnx

from layoutc.errors import LayoutcError
from layoutc.frontends.interface import Interface
from layoutc.frontends.onnx.importer import (
    batch_axes,
    import_model,
    own_inputs,
    require_tensors,
    shapes_of,
)
from layoutc.frontends.shapes import Settings
from layoutc.ir import Value

_BATCH = "batch"


def declare_inputs(model: onnx.ModelProto, interface: Interface) -> list[onnx.ValueInfoProto]:
    """The model's own inputs, and then the inner tensors that the interface cuts it at."""
    own = own_inputs(model, interface.constants)
    inner = [name for name in interface.inputs if all(name != x.name for x in own)]
    if not inner:
        return own
    require_tensors(model, inner)
    try:
        return _by_reading(model, own, interface.up_to(inner))
    except LayoutcError:  # the part before the cut is often what cannot be read
        return _by_inference(model, own, interface.up_to(inner))


def _by_reading(
    model: onnx.ModelProto, own: Sequence[onnx.ValueInfoProto], head: Interface
) -> list[onnx.ValueInfoProto]:
    """A second reading with one sample more shows which axis of each tensor is the batch."""
    graph = larger = import_model(model, own, head)
    free = batch_axes(own, head)
    batch = next((graph.inputs[name].shape[axis] for name, axis in free.items()), 0)
    shapes = {name: list(value.shape) for name, value in graph.inputs.items()}
    for name, axis in free.items():
        if shapes[name][axis] == batch:
            shapes[name][axis] += 1
    if free:
        with suppress(LayoutcError):  # a batch that is written into a reshape is fixed after all
            larger = import_model(model, own, head.with_shapes(shapes))
    before, after = ({**x.inputs, **x.outputs} for x in (graph, larger))
    read = {name: _declaration(name, value, after[name], batch) for name, value in before.items()}
    return [read.get(x.name, x) for x in own] + [read[name] for name in head.outputs]


def _declaration(name: str, value: Value, larger: Value, batch: int) -> onnx.ValueInfoProto:
    sizes: list[int | str] = list(value.shape)
    pairs = list(zip(value.shape, larger.shape, strict=False))
    if pairs.count((batch, batch + 1)) == 1:
        sizes[pairs.index((batch, batch + 1))] = _BATCH
    element = onnx.helper.np_dtype_to_tensor_dtype(value.type.dtype.numpy)
    return onnx.helper.make_tensor_value_info(name, element, sizes)


def _by_inference(
    model: onnx.ModelProto, own: Sequence[onnx.ValueInfoProto], head: Interface
) -> list[onnx.ValueInfoProto]:
    """From the file's notes and ONNX's inference. A tensor that neither knows is float32."""
    outline = _outline(model, own, head)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        outline = onnx.shape_inference.infer_shapes(outline, data_prop=True)
    graph = outline.graph
    known = {x.name: x for x in (*graph.output, *graph.value_info, *graph.input)}
    inner = []
    for name in head.outputs:
        declared = onnx.ValueInfoProto(name=name, type=known[name].type if name in known else None)
        if declared.type.WhichOneof("value") in (None, "tensor_type"):
            tensor = declared.type.tensor_type
            tensor.elem_type = tensor.elem_type or onnx.TensorProto.FLOAT
        inner.append(declared)
    return [*own, *inner]


def _outline(
    model: onnx.ModelProto, own: Sequence[onnx.ValueInfoProto], head: Interface
) -> onnx.ModelProto:
    """The model at the given shapes, without the weights that inference has no use for."""
    graph = onnx.GraphProto(
        node=model.graph.node,
        input=own,
        output=model.graph.output,
        value_info=model.graph.value_info,
    )
    free = batch_axes(own, head)
    given = Settings.of(head.shapes, shapes_of(own), "shape")
    for input in graph.input:
        shape = given.shapes.get(input.name)
        for axis, dim in enumerate(input.type.tensor_type.shape.dim):
            size = shape[axis] if shape else given.places.get(dim.dim_param)
            if isinstance(size, int) and axis != free.get(input.name):
                dim.dim_value = size
    for tensor in model.graph.initializer:
        declared = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        graph.input.append(declared)
        if len(tensor.dims) <= 1:
            graph.initializer.append(tensor)
    return onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=graph,
    )
