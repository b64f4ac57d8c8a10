"""ONNX's types that the IR lacks: integers of 2 and 4 bits, bfloat16, and floats of 8 bits or less.

Their values are held in int8, uint8 or float32, by callers too. So they matter only where a number
is rounded to one, and a tensor's small type is noted for the ops that take their type from it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from layoutc.building.network import Network
from layoutc.ir import Arg, DType, Formula, Value, call
from layoutc.ops import Elementwise

_INTEGERS = "int2", "uint2", "int4", "uint4"
_FLOAT8 = "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"
_FLOATS = "bfloat16", *_FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"


@dataclass(frozen=True)
class SmallType:
    """By its name in `ml_dtypes`."""

    name: str

    @property
    def holder(self) -> DType:
        if self.name in _FLOATS:
            return DType.f32
        return DType.u8 if self.name.startswith("u") else DType.i8

    @property
    def limits(self) -> tuple[int, int]:
        """Of an integer."""
        info = ml_dtypes.iinfo(self._numpy)  # type: ignore[no-untyped-call]
        return int(info.min), int(info.max)

    def cast(self, net: Network, value: Value, saturate: bool = True) -> Value:
        """Small floats `saturate`, or may if they have 8 bits. Integers wrap around.

        ONNX leaves a float beyond an integer's range undefined, and its reference gives 0.
        """
        if self.name in _FLOATS:
            return net.map(lambda x: self._rounded(x, saturate), net.cast(value, DType.f32))
        (low, high), holder = self.limits, str(self.holder)
        nearest = net.map(self._nearest_integer, value) if value.type.dtype.is_float else value
        whole = net.cast(nearest, DType.i32)
        return net.map(lambda x: call(holder, call("bit_and", x - low, high - low) + low), whole)

    def _nearest_integer(self, x: Formula) -> Formula:
        (low, high), nearest = self.limits, call("rint", x)
        is_within = call("bit_and", call("less", low - 1, nearest), call("less", nearest, high + 1))
        return call("select", is_within, nearest, 0.0)

    def _rounded(self, x: Formula, saturate: bool) -> Formula:
        info = ml_dtypes.finfo(self._numpy)  # type: ignore[no-untyped-call]
        largest, smallest = float(info.max), float(info.smallest_normal)
        overflow, negative_zero = map(float, np.array([math.inf, -0.0]).astype(self._numpy))
        if overflow == largest or (saturate and self.name in _FLOAT8):
            x = call("min", call("max", x, -largest), largest)
        step = call("max", call("binade", x), smallest) * 2.0**-info.nmant
        nearest = call("rint", x / step) * step
        is_over = call("bit_or", *(call("less", largest, call("abs", y)) for y in (nearest, x / 2)))
        nearest = call("select", is_over, x * overflow, nearest)
        return nearest if math.copysign(1, negative_zero) < 0 else nearest + 0.0

    @property
    def _numpy(self) -> Any:
        return getattr(ml_dtypes, self.name)


SmallTypes = dict[Value, SmallType]


@cache
def small_type(code: int) -> SmallType | None:
    """Of an ONNX element type."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        return None
    return small_type_of(onnx.helper.tensor_dtype_to_np_dtype(code))


def small_type_of(dtype: np.dtype[Any]) -> SmallType | None:
    return SmallType(dtype.name) if dtype.name in (*_INTEGERS, *_FLOATS) else None


def as_holder(net: Network, value: Value) -> Value:
    """The same numbers, as a new value that has no small type."""
    return net.add(Elementwise(Arg(0)), value)


def hand_on(
    types: SmallTypes, schema: Any, inputs: Sequence[Value | None], results: Sequence[Value]
) -> None:
    """Give each result the small type of an input whose type the schema says it shares."""

    def constraint(formals: Sequence[Any], position: int) -> str:
        return str(formals[min(position, len(formals) - 1)].type_str)

    given = {constraint(schema.inputs, at): types[x] for at, x in enumerate(inputs) if x in types}
    for at, result in enumerate(results):
        if small := given.get(constraint(schema.outputs, at)):
            types.setdefault(result, small)
