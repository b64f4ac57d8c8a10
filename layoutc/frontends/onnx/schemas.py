"""Holding a node to its op's schema, since a converter would pass over what it does not ask for."""

import difflib
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import onnx

from layoutc.ir import InvalidIR, require

Attributes = Mapping[str, onnx.AttributeProto]


def check_node(node: onnx.NodeProto, attributes: Attributes, opset: int) -> None:
    """Of a standard op. `attributes` are the node's, with references to a caller's resolved."""
    schema = _schema(node.op_type, opset)
    owner = f"{node.op_type} in opset {opset}"
    _check_names(node, schema.attributes.keys(), owner)
    _check_inputs(node, schema.max_input, owner)
    for name, attribute in attributes.items():
        if name in schema.attributes:
            wanted, given = int(schema.attributes[name].type), attribute.type
            require(
                given == wanted,
                f"attribute {name!r} must be {_spell(wanted)}, not {_spell(given)}",
            )


def check_call(node: onnx.NodeProto, function: onnx.FunctionProto) -> None:
    """Of a model's own function. Types are checked where its body uses the attributes."""
    owner = f"the function {function.name}"
    _check_names(node, [*function.attribute, *(x.name for x in function.attribute_proto)], owner)
    _check_inputs(node, len(function.input), owner)


def _check_names(node: onnx.NodeProto, known: Collection[str], owner: str) -> None:
    # ONNX leaves names that start with two underscores to tools, for notes of their own.
    names = [x.name for x in node.attribute if not x.name.startswith("__")]
    for name in names:
        require(names.count(name) == 1, f"attribute {name!r} is given twice")
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            listed = ", ".join(sorted(known)) or "none"
            hint = f"Is it {close[0]!r}?" if close else f"It has {listed}."
            raise InvalidIR(f"{owner} has no attribute {name!r}. {hint}")


def _check_inputs(node: onnx.NodeProto, most: int, owner: str) -> None:
    require(
        not any(node.input[most:]),
        f"{owner} takes at most {most} input(s), not {len(node.input)}",
    )


@cache
def _schema(op_type: str, opset: int) -> Any:
    """Exporters write some ops before the standard had them. Those get their first schema.

    Untyped, because onnx's stubs do not know that an attribute's type is a number.
    """
    for version in range(opset, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(op_type, version):
            return onnx.defs.get_schema(op_type, version)
    raise InvalidIR("the onnx package does not know this op. Upgrade it.")


def _spell(attribute_type: int) -> str:
    return str(onnx.AttributeProto.AttributeType.Name(attribute_type))
