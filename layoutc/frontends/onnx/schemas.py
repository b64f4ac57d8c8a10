"""Holding a node to its op's schema, since a converter would pass over what it does not ask for."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto

from layoutc.frontends.onnx.functions import schema_of
from layoutc.frontends.onnx.layer import STANDARD_DOMAINS, op_name
from layoutc.ir import InvalidIR, require

Attributes = Mapping[str, AttributeProto]

_ATTRIBUTE_TYPES: dict[object, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
    list[str]: AttributeProto.STRINGS,
}


@dataclass(frozen=True)
class Declaration:
    """In place of a schema: the names of an op's inputs, and the Python types of its attributes.

    A last name of "..." stands for any number of inputs.
    `only` has what is not implemented, with the one value that an attribute may have, or None.
    """

    inputs: Sequence[str]
    attributes: Mapping[str, object]
    only: Mapping[str, object]


# By `op_name`. None is for a user's converter, which looks at the node for itself.
DECLARATIONS: dict[str, Declaration | None] = {}


def check_node(node: onnx.NodeProto, attributes: Attributes, opset: int) -> None:
    """`attributes` are the node's, with references to a caller's resolved."""
    if (name := op_name(node.domain, node.op_type)) not in DECLARATIONS:
        is_standard = node.domain in STANDARD_DOMAINS
        schema = _schema(name, opset) if is_standard else schema_of(node, opset)
        types = {key: int(attribute.type) for key, attribute in schema.attributes.items()}
        owner = f"{name} in opset {opset}" if is_standard else name
        _check_against(node, attributes, types, schema.max_input, owner)
    elif declaration := DECLARATIONS[name]:
        _check_implemented(node, attributes, declaration)
        types = {key: _ATTRIBUTE_TYPES[kind] for key, kind in declaration.attributes.items()}
        types |= {key: x.type for key, x in attributes.items() if key in declaration.only}
        most = len(node.input if declaration.inputs[-1] == "..." else declaration.inputs)
        _check_against(node, attributes, types, most, name)


def _check_against(
    node: onnx.NodeProto, attributes: Attributes, types: Mapping[str, int], most: int, owner: str
) -> None:
    _check_names(node, types.keys(), owner)
    _check_inputs(node, most, owner)
    for name, attribute in attributes.items():
        wanted, given = types.get(name, attribute.type), attribute.type
        require(
            given == wanted, f"attribute {name!r} must be {_spell(wanted)}, not {_spell(given)}"
        )


def _check_implemented(
    node: onnx.NodeProto, attributes: Attributes, declaration: Declaration
) -> None:
    for name, tensor in zip(declaration.inputs, node.input, strict=False):
        require(not (tensor and name in declaration.only), f"input {name!r} is not supported")
    for name, attribute in attributes.items():
        if name in declaration.only:
            given, allowed = onnx.helper.get_attribute_value(attribute), declaration.only[name]
            require(given == allowed, f"attribute {name!r} is not supported with the value {given}")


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
