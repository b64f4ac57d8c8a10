"""Ops that are defined by other ops: a model's local functions, and ONNX's own."""

from collections.abc import Mapping
from typing import Any

import onnx

from layoutc.frontends.onnx.layer import STANDARD_DOMAINS, OnnxLayer
from layoutc.ir import InvalidIR, Value
from layoutc.ir.sizes import is_fixed

FunctionKey = tuple[str, str, str]  # domain, name and overload
Functions = Mapping[FunctionKey, onnx.FunctionProto]


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def opset_of(proto: onnx.ModelProto | onnx.FunctionProto) -> int:
    """The version of the standard ops that it imports, or 0."""
    imports = proto.opset_import
    return max((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), default=0)


def has_standard_body(node: onnx.NodeProto, opset: int) -> bool:
    try:
        schema = schema_of(node, opset)
    except onnx.defs.SchemaError:
        return False
    return bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(layer: OnnxLayer) -> onnx.FunctionProto:
    """The definition that the specification gives, for this node's attributes and types."""
    schema = schema_of(layer.proto, layer.opset)
    node = onnx.NodeProto(op_type=schema.name, input=layer.proto.input, output=layer.proto.output)
    node.attribute.extend(layer.attributes.values())
    if versions := schema.context_dependent_function_opset_versions:
        types = [_type_proto(value).SerializeToString() for value in layer.inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            versions[-1], node.SerializeToString(), types
        )
    else:
        body = schema.get_function_with_opset_version(schema.function_opset_versions[-1])
    if not body:
        raise InvalidIR("these attributes and input types are not supported")
    function = onnx.FunctionProto.FromString(body)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def schema_of(node: onnx.NodeProto, opset: int) -> Any:
    """Untyped, because onnx's stubs lack the methods for functions.

    `opset` is the standard domain's. ONNX's other domains are taken at their newest.
    """
    if node.domain in STANDARD_DOMAINS:
        return onnx.defs.get_schema(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, domain=node.domain)


def _type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    element = onnx.helper.np_dtype_to_tensor_dtype(value.type.dtype.numpy)
    shape = [size if is_fixed(size) else str(size) for size in value.shape]
    return onnx.helper.make_tensor_type_proto(element, shape)
