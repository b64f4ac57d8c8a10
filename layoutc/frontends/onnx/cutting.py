"""Declaring inner tensors as inputs, with the types and the free batch that they would have."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import onnx

from layoutc.errors import LayoutcError
from layoutc.frontends.dimensions import is_named
from layoutc.frontends.interface import Interface
from layoutc.frontends.model_graph import ModelGraph
from layoutc.frontends.onnx.importer import (
    batch_axes,
    import_model,
    own_inputs,
    require_tensors,
    shapes_of,
)
from layoutc.frontends.shapes import Settings
from layoutc.ir import Shape, Symbol
from layoutc.ir.sizes import is_fixed
from layoutc.ops.axes import replace_at

_BATCH = Symbol("free_batch", 1, 2, 1).size  # only marks an axis


def declare_inputs(
    model: onnx.ModelProto, interface: Interface
) -> tuple[list[onnx.ValueInfoProto], Interface]:
    """The model's own inputs, and then the inner tensors that the interface cuts it at.

    The interface gains the ranges of the dimensions that only those tensors have.
    """
    own = own_inputs(model, interface.constants)
    inner = [name for name in interface.inputs if all(name != x.name for x in own)]
    if not inner:
        return own, interface
    require_tensors(model, inner)
    try:
        declared, ranges = _by_reading(model, own, interface.up_to(inner))
    except LayoutcError:  # the part before the cut is often what cannot be read
        return _by_inference(model, own, interface.up_to(inner)), interface
    return declared, replace(interface, shapes={**ranges, **interface.shapes})


def _by_reading(
    model: onnx.ModelProto, own: Sequence[onnx.ValueInfoProto], head: Interface
) -> tuple[list[onnx.ValueInfoProto], dict[str, int]]:
    """Dimensions that are one size in the whole model get one name."""
    graph = import_model(model, own, head)
    values = {**graph.inputs, **graph.outputs}
    shapes = _with_free_batch(graph)
    names: dict[int, str] = {}
    dimensions: dict[str, list[int | str]] = {}
    for name, declared in shapes_of(own).items():
        if name in shapes:
            pairs = zip(shapes[name], declared or [""] * len(shapes[name]), strict=True)
            dimensions[name] = [_dimension(*pair, names, head) for pair in pairs]
    known = set(names)
    for name in head.outputs:
        dimensions[name] = [_dimension(size, "", names, head) for size in shapes[name]]

    def declaration(name: str) -> onnx.ValueInfoProto:
        element = onnx.helper.np_dtype_to_tensor_dtype(values[name].type.dtype.numpy)
        return onnx.helper.make_tensor_value_info(name, element, dimensions[name])

    inputs = [declaration(x.name) if x.name in dimensions else x for x in own]
    ranges = {name: size for size, name in names.items() if size not in known}
    return [*inputs, *map(declaration, head.outputs)], ranges


def _with_free_batch(graph: ModelGraph) -> dict[str, Shape]:
    """The inputs' and outputs' shapes, with `_BATCH` for the axis that is the free batch."""
    shapes = {name: value.shape for name, value in {**graph.inputs, **graph.outputs}.items()}
    if graph.batch is None or not is_fixed(graph.batch):
        return shapes
    with suppress(LayoutcError):  # then the batch stays as it was read
        free, batch = graph.over_batches(max(graph.batch, 1) + 1)
        for name, value in {**free.inputs, **free.outputs}.items():
            if value.type.rank == len(shapes[name]) and value.shape.count(batch.size) == 1:
                shapes[name] = replace_at(shapes[name], value.shape.index(batch.size), _BATCH)
    return shapes


def _dimension(size: int, declared: int | str, names: dict[int, str], head: Interface) -> int | str:
    """The model's own name stays, but free batches take one name unless the caller uses theirs."""
    name = str(declared) if is_named(declared) else None
    if is_fixed(size):
        return name or size
    shared = names.setdefault(size, name or str(size))
    return name if name in head.shapes and name else shared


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
