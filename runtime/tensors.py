"""Checking a caller's arrays against a model's tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.errors import UsageError
from layoutc.runtime.dlpack import DeviceArray, borrow, is_on_gpu

Operand = NDArray[Any] | DeviceArray


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype} {'x'.join(map(str, self.shape)) or 'scalar'}"


@dataclass(frozen=True)
class Place:
    """Where a run happens. `device` is None on the CPU."""

    device: int | None
    stream: int

    def input(self, name: str, value: object, tensor: Tensor) -> Operand:
        if is_on_gpu(value):
            return self._borrowed(f"input {name!r}", value, tensor)
        array = np.asarray(value)
        _require_fit(f"input {name!r}", Tensor(array.shape, array.dtype.newbyteorder("=")), tensor)
        return np.require(array, tensor.dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def output(self, name: str, value: object, tensor: Tensor) -> Operand:
        label = f"output {name!r}"
        if is_on_gpu(value):
            return self._borrowed(label, value, tensor)
        if not isinstance(value, np.ndarray) or not value.flags.carray:
            raise UsageError(f"{label} must be a writable, contiguous NumPy array, or on the GPU")
        _require_fit(label, Tensor(value.shape, value.dtype), tensor)
        return value

    def _borrowed(self, label: str, value: object, tensor: Tensor) -> DeviceArray:
        if self.device is None:
            raise UsageError(f"{label} is on a GPU, and the library is for the CPU. Copy it over.")
        array = borrow(label, value, self.stream)
        if array.device != self.device:
            raise UsageError(f"{label} is on GPU {array.device}, and the model on {self.device}")
        _require_fit(label, Tensor(array.shape, array.dtype), tensor)
        return array


def address_of(operand: Operand) -> int:
    # An empty array on a GPU may lie at 0, which the library takes for a missing one.
    return operand.address or 1 if isinstance(operand, DeviceArray) else operand.ctypes.data


def overlap(a: Operand, b: Operand) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)


def _require_fit(label: str, given: Tensor, tensor: Tensor) -> None:
    if given != tensor:
        remedy = f"Convert it with .astype('{tensor.dtype}')."
        if given.shape != tensor.shape:
            remedy = "Reshape it, or compile the model for this shape with --shape."
        raise UsageError(f"{label} must be {tensor}, not {given}. {remedy}")
