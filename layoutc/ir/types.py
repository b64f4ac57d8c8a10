"""Element types and tensor types."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layoutc.errors import ModelError
from layoutc.ir.layout import Layout
from layoutc.ir.sizes import Size
from layoutc.ir.storage import STORAGES

Array = NDArray[Any]
Shape = tuple[int, ...]  # a dimension may also be a `Size`
Axes = tuple[int, ...]

# By precision, the largest error of a right result, over its largest magnitude.
TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 2e-2, "bf16": 8e-2}


class InvalidIR(ModelError):
    """A type rule or a rule of the graph's form is broken."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidIR(problem)


class DType(Enum):
    """The name is the IR's spelling, and the value NumPy's."""

    f16 = "float16"
    f32 = "float32"
    f64 = "float64"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    bool_ = "bool"
    bf16 = "bfloat16"  # only within a graph, where `--precision bf16` puts it

    @classmethod
    def of(cls, dtype: DTypeLike) -> DType:
        name = np.dtype(dtype).name
        require(name in {member.value for member in cls}, f"{name} tensors are not supported")
        return cls(name)

    def __str__(self) -> str:
        return self.name.rstrip("_")

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            import_module("ml_dtypes")  # tells NumPy of it; other graphs need only NumPy
        return np.dtype(self.value)

    @property
    def kind(self) -> str:
        """NumPy's code: f, i, u or b. It does not know that bfloat16 is a float."""
        return "f" if self is DType.bf16 else self.numpy.kind

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_half(self) -> bool:
        """Whether it is a float of 16 bits, which is stored but not computed in."""
        return self in (DType.f16, DType.bf16)

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value of a numeric type."""
        if self.is_float:
            return -math.inf, math.inf
        return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max


@dataclass(frozen=True)
class TensorType:
    """The shape is logical: it is the same in every layout."""

    dtype: DType
    shape: Shape
    layout: Layout

    @classmethod
    def plain(cls, dtype: DType, shape: Shape) -> TensorType:
        sizes = tuple(size if isinstance(size, Size) else int(size) for size in shape)
        return cls(dtype, sizes, Layout.plain(len(shape)))

    def __str__(self) -> str:
        layout = "" if self.layout.is_plain else f"@{self.layout}"
        return f"{self.dtype}[{','.join(map(str, self.shape))}]{layout}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bits(self) -> int:
        """Of one element in memory."""
        storage = self.layout.storage
        return STORAGES[storage].bits if storage else 8 * self.dtype.numpy.itemsize

    @property
    def itemsize(self) -> int:
        """Of the units that its memory is addressed in."""
        return -(-self.bits // 8)

    @cached_property  # the cost model asks thousands of times
    def nbytes(self) -> int:
        """The bytes that the tensor takes in memory, padding included."""
        count = math.prod(self.layout.physical_shape(self.shape))
        return count * self.itemsize if self.bits >= 8 else count * self.bits // 8

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType.plain(self.dtype, shape)

    def with_layout(self, layout: Layout) -> TensorType:
        return replace(self, layout=layout)


def unrepeated(array: Array) -> Array:
    """A view in which the axes that `numpy.broadcast_to` stretched have size 1 again."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]
