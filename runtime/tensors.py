"""Checking a caller's arrays against a model's tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.errors import UsageError
from layoutc.runtime.dlpack import DeviceArray, borrow, is_on_gpu

Operand = NDArray[Any] | DeviceArray


@dataclass(frozen=True)
class Range:
    """The bounds of a shape, and each of its sizes as IR text spells it."""

    low: tuple[int, ...]
    high: tuple[int, ...]
    formulas: tuple[str, ...]


@dataclass(frozen=True)
class Tensor:
    """The type of a model's input, output or piece of state.

    If it has run-time sizes, `shape` is the usual one, between `min_shape` and `max_shape`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batch_axis: int | None = field(default=None, compare=False)
    _range: Range | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        pairs = zip(self.min_shape, self.max_shape, strict=True)
        sizes = (str(low) if low == high else f"{low}..{high}" for low, high in pairs)
        return f"{self.dtype} {'x'.join(sizes) or 'scalar'}"

    @property
    def min_shape(self) -> tuple[int, ...]:
        return self._range.low if self._range else self.shape

    @property
    def max_shape(self) -> tuple[int, ...]:
        return self._range.high if self._range else self.shape


def has_range(tensor: Tensor, but: int | None = None) -> bool:
    """Whether runs may differ in the size of any axis, `but` one."""
    ends = enumerate(zip(tensor.min_shape, tensor.max_shape, strict=True))
    return any(low != high for axis, (low, high) in ends if axis != but)


def resized(tensors: Mapping[str, Tensor], old: int, new: int) -> dict[str, Tensor]:
    """The tensors for another batch size."""

    def scaled(shape: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
        return tuple(n // old * new if a == axis else n for a, n in enumerate(shape))

    def tensor(x: Tensor) -> Tensor:
        shape, low, high = (scaled(s, x.batch_axis) for s in (x.shape, x.min_shape, x.max_shape))
        return replace(x, shape=shape, _range=x._range and replace(x._range, low=low, high=high))

    return {name: tensor(x) for name, x in tensors.items()}


@dataclass(frozen=True)
class RunContext:
    """The device and stream of a run, which its arrays must suit. `device` is None on the CPU."""

    device: int | None
    stream: int
    why_fixed: str | None = None

    def operand(self, label: str, value: object) -> Operand:
        if not is_on_gpu(value):
            return np.asarray(value)
        if self.device is None:
            raise UsageError(f"{label} is on a GPU, and the library is for the CPU. Copy it over.")
        array = borrow(label, value, self.stream)
        if array.device != self.device:
            raise UsageError(f"{label} is on GPU {array.device}, and the model on {self.device}")
        return array

    def input(self, name: str, operand: Operand, tensor: Tensor) -> Operand:
        given = Tensor(operand.shape, operand.dtype.newbyteorder("="))
        self._require_fit(f"input {name!r}", given, tensor)
        if isinstance(operand, DeviceArray):
            return operand
        return np.require(operand, tensor.dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def output(self, name: str, value: object, tensor: Tensor) -> Operand:
        label = f"output {name!r}"
        if not (is_on_gpu(value) or (isinstance(value, np.ndarray) and value.flags.carray)):
            raise UsageError(f"{label} must be a writable, contiguous NumPy array, or on the GPU")
        operand = self.operand(label, value)
        if isinstance(operand, DeviceArray) and operand.why_unwritable:
            raise UsageError(f"{label} cannot be written, since {operand.why_unwritable}")
        self._require_fit(label, Tensor(operand.shape, operand.dtype), tensor)
        return operand

    def _require_fit(self, label: str, given: Tensor, tensor: Tensor) -> None:
        if given == tensor:
            return
        remedy = "Reshape it, or compile the model for this shape with --shape."
        if given.shape == tensor.shape:
            remedy = f"Convert it with .astype('{tensor.dtype}')."
        elif self.why_fixed and given.shape[1:] == tensor.shape[1:]:
            remedy = f"The batch size is fixed, since {self.why_fixed}. Choose it with --shape."
        raise UsageError(f"{label} must be {tensor}, not {given}. {remedy}")


def address_of(operand: Operand) -> int:
    # An empty array on a GPU may lie at 0, which the library takes for a missing one.
    return operand.address or 1 if isinstance(operand, DeviceArray) else operand.ctypes.data


def overlap(a: Operand, b: Operand) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)
