"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx

from layoutc.frontends.network import Network
from layoutc.ir import Array, Axes, DType, InvalidIR, Value, require

_REQUIRED: Any = object()


@dataclass(frozen=True)
class Layer:
    net: Network
    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[Value | None]  # None where an optional input is left out

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int = 0) -> Value:
        if (value := self.optional(position)) is None:
            raise InvalidIR(f"input {position} is missing")
        return value

    def all_inputs(self) -> list[Value]:
        return [self.input(position) for position in range(max(len(self.inputs), 1))]

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        require(default is not _REQUIRED, f"attribute {name!r} is missing")
        return default

    def setting(self, name: str, position: int, default: Any = _REQUIRED) -> Any:
        """Numbers that older opsets hold in an attribute, and newer ones in a constant input."""
        if (value := self.optional(position)) is None:
            return self.attribute(name, default)
        if value.constant is None:
            raise InvalidIR(f"its input {name!r} must be known at compile time")
        return value.constant.tolist()


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> Axes:
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def dtype_of(code: int) -> DType:
    require(code in onnx.helper.get_all_tensor_dtypes(), f"there is no element type {code}")
    return DType.of(onnx.helper.tensor_dtype_to_np_dtype(code))


def array_of(tensor: onnx.TensorProto) -> Array:
    require(
        not onnx.external_data_helper.uses_external_data(tensor),
        f"the data of {tensor.name!r} is in an external file; give the model's path",
    )
    dtype_of(tensor.data_type)
    return onnx.numpy_helper.to_array(tensor)


Converter = Callable[[Layer], Value | Sequence[Value]]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
