"""The few calls to the NVIDIA driver that Python makes itself, to find a GPU and to time it."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref
from enum import IntEnum

from layoutc.errors import BuildError

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


class GpuAttribute(IntEnum):
    """The driver's numbers for what it knows of a GPU."""

    CLOCK_KHZ = 13
    MULTIPROCESSORS = 16
    MEMORY_CLOCK_KHZ = 36
    MEMORY_BUS_BITS = 37
    MAJOR = 75
    MINOR = 76


class CudaDevice:
    """One GPU of this machine. To describe it takes no context, and so none of its memory."""

    def __init__(self, ordinal: int) -> None:
        self._driver = _open_driver()
        if not 0 <= ordinal < (count := gpu_count()):
            raise BuildError(f"there is no GPU {ordinal}: the driver finds {count}")
        self.ordinal, self._id = ordinal, ctypes.c_int()
        self.call("cuDeviceGet", byref(self._id), ordinal)

    @property
    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), self._id)
        return text.value.decode(errors="replace")

    @property
    def uuid(self) -> bytes:
        """Which is the same in every process, whichever GPUs each is shown."""
        uuid = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid_v2", uuid, self._id)
        return uuid.raw

    @property
    def capability(self) -> int:
        """80 for sm_80."""
        return 10 * self.attribute(GpuAttribute.MAJOR) + self.attribute(GpuAttribute.MINOR)

    @property
    def cuda_major(self) -> int:
        """The latest release of CUDA that the driver knows."""
        version = ctypes.c_int()
        self.call("cuDriverGetVersion", byref(version))
        return version.value // 1000

    def attribute(self, attribute: GpuAttribute) -> int:
        value = ctypes.c_int()
        self.call("cuDeviceGetAttribute", byref(value), attribute.value, self._id)
        return value.value

    def call(self, function: str, *arguments: object) -> None:
        _check(self._driver, function, getattr(self._driver, function)(*arguments))

    def release(self, function: str, *arguments: object) -> None:
        """After a kernel has failed every call does, and only the first error is worth telling."""
        getattr(self._driver, function)(*arguments)

    @contextmanager
    def retained(self) -> Iterator[ctypes.c_void_p]:
        """The primary context, which libraries use too, lives through the block."""
        context = ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), self._id)
        try:
            yield context
        finally:
            self.release("cuDevicePrimaryCtxRelease_v2", self._id)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Within the block this thread has the primary context."""
        with self.retained() as context:
            self.call("cuCtxPushCurrent_v2", context)
            try:
                yield
            finally:
                self.release("cuCtxPopCurrent_v2", byref(ctypes.c_void_p()))


def gpu_count() -> int:
    try:
        driver, count = _open_driver(), ctypes.c_int()
    except BuildError:
        return 0
    return 0 if driver.cuDeviceGetCount(byref(count)) else count.value


def _open_driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise BuildError("there is no NVIDIA driver: libcuda.so.1 was not found") from None
    if (result := driver.cuInit(0)) == _NO_DEVICE:
        raise BuildError("the NVIDIA driver finds no GPU")
    _check(driver, "cuInit", result)
    return driver


def _check(driver: ctypes.CDLL, function: str, result: int) -> None:
    if result:
        name = ctypes.c_char_p()
        driver.cuGetErrorName(result, byref(name))
        error = (name.value or b"an error").decode()
        raise BuildError(f"the NVIDIA driver failed: {function} returned {error} ({result})")
