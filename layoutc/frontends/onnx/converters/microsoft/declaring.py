"""Declaring an op that the onnx package has no schema for, and reading it as one that it has."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import onnx

from layoutc.frontends.onnx.layer import C, OnnxLayer, converts, op_name
from layoutc.frontends.onnx.schemas import DECLARATIONS, Declaration
from layoutc.ir import Value


def declares(
    op_type: str,
    inputs: str,
    *,
    domain: str = "com.microsoft",
    only: Mapping[str, object] | None = None,
    **attributes: Any,
) -> Callable[[C], C]:
    """`converts`, with the op's `Declaration`. `inputs` are names, with spaces between."""
    DECLARATIONS[op_name(domain, op_type)] = Declaration(inputs.split(), attributes, only or {})
    return converts(op_type, domain=domain)


def restated(layer: OnnxLayer, *inputs: Value | None, **attributes: Any) -> OnnxLayer:
    """The layer with these inputs and attributes alone, for the converter of a standard op."""
    made = {name: onnx.helper.make_attribute(name, value) for name, value in attributes.items()}
    return replace(layer, inputs=inputs, attributes=made)
