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
_VERSION = 1, 0
_READ_ONLY, _IS_COPIED = 1, 2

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
    typedef struct {
        uint32_t major, minor;
        void *manager, *deleter;
        uint64_t flags;
        tensor tensor;
    } versioned;
""")
# Parsed once and for all, since a fork must not find a run inside cffi's parser.
_TENSOR, _VERSIONED, _ADDRESS = map(_ffi.typeof, ("tensor *", "versioned *", "uintptr_t"))
_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class DeviceArray:
    """A dense array on a GPU, borrowed from the library that owns it."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: int
    capsule: object  # keeps the memory alive, and gives it back when it is dropped
    why_unwritable: str | None


def is_on_gpu(value: object) -> bool:
    locate = getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (_CUDA, _CUDA_MANAGED)


def borrow(label: str, value: Any, stream: int) -> DeviceArray:
    """The array's owner makes `stream` wait for whatever still writes it."""
    try:
        capsule = _export(value, stream or _LEGACY_DEFAULT_STREAM)
    except (BufferError, RuntimeError) as error:
        raise UsageError(f"{label} cannot be shared through DLPack: {error}") from None
    tensor, flags = _contents(label, capsule)
    if tensor.kind not in _KINDS or tensor.lanes != 1:
        raise UsageError(f"{label} has a dtype that layoutc does not support")
    shape, stride = tuple(tensor.shape[axis] for axis in range(tensor.rank)), 1
    for axis in reversed(range(tensor.rank) if tensor.strides and all(shape) else ()):
        if shape[axis] > 1 and tensor.strides[axis] != stride:
            raise UsageError(f"{label} must be contiguous and row-major on the GPU")
        stride *= shape[axis]
    address = int(_ffi.cast(_ADDRESS, tensor.data)) + tensor.byte_offset
    dtype = np.dtype(f"{_KINDS[tensor.kind]}{tensor.bits // 8}")
    return DeviceArray(address, shape, dtype, tensor.device_id, capsule, _why_unwritable(flags))


def _export(value: Any, stream: int) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # its library is older than DLPack 1.0
        return value.__dlpack__(stream=stream)


def _contents(label: str, capsule: object) -> tuple[Any, int]:
    """The tensor and its flags. An owner may answer with a legacy capsule, which has none."""
    if _capsule_is(capsule, b"dltensor"):
        return _ffi.cast(_TENSOR, _capsule_pointer(capsule, b"dltensor")), 0
    if _capsule_is(capsule, b"dltensor_versioned"):
        managed: Any = _ffi.cast(_VERSIONED, _capsule_pointer(capsule, b"dltensor_versioned"))
        if managed.major == _VERSION[0]:
            return managed.tensor, managed.flags
    raise UsageError(f"{label} is shared in a form of DLPack that layoutc does not know")


def _why_unwritable(flags: int) -> str | None:
    if flags & _READ_ONLY:
        return "it is read-only"
    return "its owner shares only a copy of it" if flags & _IS_COPIED else None
