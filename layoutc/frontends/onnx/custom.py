"""Converters that users write, for ops of their own. See docs/passes.md."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import onnx
from numpy.typing import ArrayLike

from layoutc.errors import UsageError
from layoutc.frontends.onnx.control.layer import CONTROL_FLOW
from layoutc.frontends.onnx.layer import CONVERTERS, OnnxLayer, array_of, op_name
from layoutc.frontends.onnx.schemas import DECLARATIONS
from layoutc.ir import DType, Op, Value, require


class Layer:
    """A node of an ONNX model, and the builder of the ops that take its place."""

    def __init__(self, layer: OnnxLayer) -> None:
        self._net = layer.net
        self.inputs: Sequence[Value | None] = tuple(layer.inputs)
        self.attributes: Mapping[str, Any] = {
            name: _plain(layer.attribute(name)) for name in layer.attributes
        }

    def add(self, op: Op, *inputs: Value) -> Any:
        """The op's result, or a tuple if it has several."""
        results = self._net.emit(op, *inputs)
        return results if len(results) > 1 else results[0]

    def constant(self, array: ArrayLike, dtype: DType | None = None) -> Value:
        return self._net.constant(array, dtype)


CustomConverter = Callable[[Layer], Value | Sequence[Value]]
C = TypeVar("C", bound=CustomConverter)

REGISTERED: list[CustomConverter] = []


def converts(domain: str, op_type: str) -> Callable[[C], C]:
    """Read this op with the decorated function from now on, in place of any other converter."""
    if (name := op_name(domain, op_type)) in CONTROL_FLOW:
        raise UsageError(f"{name} holds graphs, which a converter cannot read")

    def register(converter: C) -> C:
        CONVERTERS[name] = partial(_converted, converter)
        DECLARATIONS[name] = None
        REGISTERED.append(converter)
        return converter

    return register


def _converted(converter: CustomConverter, layer: OnnxLayer) -> Value | Sequence[Value]:
    given = converter(Layer(layer))
    results = given if isinstance(given, list | tuple) else [given]
    require(
        all(isinstance(x, Value) for x in results),
        f"its converter must give a Value or a list of them, not {type(given).__name__}",
    )
    return given


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return [_plain(item) for item in attribute]
    return array_of(attribute) if isinstance(attribute, onnx.TensorProto) else attribute
