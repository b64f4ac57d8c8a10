"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx

from layoutc.building.network import Network
from layoutc.building.reading import Unbounded, read_sizes
from layoutc.errors import ModelError
from layoutc.frontends.onnx.small_types import SmallType, SmallTypes, small_type
from layoutc.ir import Array, Axes, DType, InvalidIR, Undecided, Value, require
from layoutc.ir.graph import inputs_needed_for
from layoutc.ops.sizes import sizes_of

STANDARD_DOMAINS = ("", "ai.onnx")

_REQUIRED: Any = object()


class DependsOnData(ModelError):
    """Something that must be known at compile time is computed from the values of `inputs`."""

    def __init__(self, message: str, inputs: Sequence[str]) -> None:
        super().__init__(message)
        self.inputs = inputs


@dataclass(frozen=True)
class OnnxLayer:
    """A node, with its inputs as values and its attributes resolved."""

    net: Network
    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[Value | None]  # None where an optional input is left out
    attributes: Mapping[str, onnx.AttributeProto]
    small_types: SmallTypes = field(default_factory=dict, kw_only=True)  # of the whole model

    def typed(self, result: Value, small: SmallType | None) -> Value:
        """A result, with its small type noted if it has one."""
        if small:
            self.small_types[result] = small
        return result

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int = 0) -> Value:
        if (value := self.optional(position)) is None:
            raise InvalidIR(f"input {position} is missing")
        return value

    def all_inputs(self) -> list[Value]:
        return [self.input(position) for position in range(max(len(self.inputs), 1))]

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        if name in self.attributes:
            return _decoded(onnx.helper.get_attribute_value(self.attributes[name]))
        require(default is not _REQUIRED, f"attribute {name!r} is missing")
        return default

    def choice(self, name: str, *allowed: str) -> str:
        """An attribute that names a mode. The first is the default."""
        chosen: str = self.attribute(name, "") or allowed[0]
        require(chosen in allowed, f"{name} is {chosen!r}, not one of {', '.join(allowed)}")
        return chosen

    def axis(self, default: Any = _REQUIRED) -> int:
        """The attribute "axis", as an axis of the first input."""
        return axis_of(self.attribute("axis", default), self.input().type.rank)

    def setting(self, name: str, position: int, default: Any = _REQUIRED) -> Any:
        """Numbers that older opsets hold in an attribute, and newer ones in a constant input."""
        if (value := self.optional(position)) is None:
            return self.attribute(name, default)
        if value.type.size == 0:
            return []
        if value.constant is None:
            if not (inputs := inputs_behind(value)):
                raise Undecided(
                    f"its {name} depends on the sizes of a run, and must be known at compile time"
                )
            flags = " ".join(f"--constant {input}=VALUE" for input in inputs)
            raise DependsOnData(
                f"its {name} depends on the values of {', '.join(map(repr, inputs))}. Give {flags} "
                "(or FILE.npy), since it must be known at compile time. Or cut the model before "
                "this node with --outputs, or after it with --inputs.",
                inputs,
            )
        return value.constant.tolist()

    def scalar(self, name: str, position: int, default: Any = _REQUIRED) -> Any:
        """A `setting` of one number, which exporters often wrap in a list."""
        value = self.setting(name, position, default)
        while isinstance(value, list):
            (value,) = value or [default]
        return value

    def sizes(
        self,
        name: str,
        position: int,
        default: Any = _REQUIRED,
        *,
        low: int | None = None,
        high: int | None = None,
    ) -> list[int]:
        """A `setting` of integers that may be run-time sizes. See `read`."""
        if (value := self.optional(position)) is None:
            return list(map(int, np.ravel(self.attribute(name, default))))
        return self.read(value, name, low, high)

    def read(
        self, value: Value, name: str, low: int | None = None, high: int | None = None
    ) -> list[int]:
        """A tensor's elements as sizes. One that depends on data must keep within the limits."""
        if (known := sizes_of(value)) is not None:
            return known
        try:
            return read_sizes(self.net, value, name, low, high)
        except Unbounded as error:
            if not (inputs := inputs_behind(*error.sources)):
                raise Undecided(f"its {name} is computed in each run, and has no bound") from None
            bounds = " ".join(f"--bound {input}=LOW..HIGH" for input in inputs)
            constants = " ".join(f"--constant {input}=VALUE" for input in inputs)
            if all(x in self.net.bounds for x in inputs_needed_for(error.sources).values()):
                advice = f"No bound on it follows from theirs. Give {constants} (or FILE.npy)"
            else:
                advice = f"Give {bounds} to keep it free, or {constants} (or FILE.npy) to fix it"
            raise DependsOnData(
                f"its {name} depends on the values of {', '.join(map(repr, inputs))}. {advice}. "
                "Or cut the model before this node with --outputs, or after it with --inputs.",
                inputs,
            ) from None


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def inputs_behind(*values: Value) -> list[str]:
    return sorted(inputs_needed_for(values))


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> Axes:
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def dtype_of(code: int) -> DType:
    require(code in onnx.helper.get_all_tensor_dtypes(), f"there is no element type {code}")
    require(code != onnx.TensorProto.STRING, "string tensors are not supported")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    require(not small_type(code), f"{dtype.name} is not supported here")
    return DType.of(dtype)


def holder_of(code: int) -> DType:
    """`dtype_of`, which takes small types too."""
    return small.holder if (small := small_type(code)) else dtype_of(code)


def array_of(tensor: onnx.TensorProto) -> Array:
    require(
        not onnx.external_data_helper.uses_external_data(tensor),
        f"the data of {tensor.name!r} is in an external file; give the model's path",
    )
    dtype = holder_of(tensor.data_type)
    return onnx.numpy_helper.to_array(tensor).astype(dtype.numpy, copy=False)


Converter = Callable[[OnnxLayer], Value | Sequence[Value]]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}  # by `op_name`


def op_name(domain: str, op_type: str) -> str:
    return op_type if domain in STANDARD_DOMAINS else f"{domain}.{op_type}"


def converts(*op_types: str, domain: str = "") -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update({op_name(domain, op_type): converter for op_type in op_types})
        return converter

    return register
