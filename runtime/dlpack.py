"""Reading where another library's array lies, through DLPack."""

import ctypes
from dataclasses import dataclass
from typing import Any

import cffi
import numpy as np

from layoutc.errors import UsageError

_CUDA, _CUDA_MANAGED = 2, 13
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_LEGACY_DEFAULT_STREAM = 1

_ffi = cffi.FFI()
_ffi.cdef("""
    typedef struct {
        void *data;
        int32_t device_type, device_id, rank;
        uint8_t kind, bits;
        uint16_t lanes;
        int64_t *shape, *strides;
        uint64_t byte_offset;
    } tensor;
""")
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: int
    capsule: object  # keeps the memory alive, and gives it back when it is dropped


def is_on_gpu(value: object) -> bool:
    locate = getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (_CUDA, _CUDA_MANAGED)


def borrow(label: str, value: Any, stream: int) -> DeviceArray:
    """The array's owner makes `stream` wait for whatever still writes it."""
    try:
        capsule = value.__dlpack__(stream=stream or _LEGACY_DEFAULT_STREAM)
    except (BufferError, RuntimeError) as error:
        raise UsageError(f"{label} cannot be shared through DLPack: {error}") from None
    tensor: Any = _ffi.cast("tensor *", _capsule_pointer(capsule, b"dltensor"))
    if tensor.kind not in _KINDS or tensor.lanes != 1:
        raise UsageError(f"{label} has a dtype that layoutc does not support")
    shape, stride = tuple(tensor.shape[axis] for axis in range(tensor.rank)), 1
    for axis in reversed(range(tensor.rank) if tensor.strides and all(shape) else ()):
        if shape[axis] > 1 and tensor.strides[axis] != stride:
            raise UsageError(f"{label} must be contiguous and row-major on the GPU")
        stride *= shape[axis]
    address = int(_ffi.cast("uintptr_t", tensor.data)) + tensor.byte_offset
    dtype = np.dtype(f"{_KINDS[tensor.kind]}{tensor.bits // 8}")
    return DeviceArray(address, shape, dtype, tensor.device_id, capsule)
