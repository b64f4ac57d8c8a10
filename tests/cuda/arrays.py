"""Arrays and streams on the stand-in's devices, as an application would have them."""

import ctypes
from contextlib import contextmanager
from unittest import mock

import numpy as np

from layoutc.runtime import dlpack
from tests import standin

_HANDLE, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_DLPACK_CUDA = 2
_VERSIONED_HEADER = 32  # bytes
_capsule_pointer = ctypes.PYFUNCTYPE(_HANDLE, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Application:
    """Holds a device's primary context, as PyTorch does."""

    def __init__(self, driver, device):
        self.cuda, self.device, self.context, self.stream = (
            driver.cuda,
            device,
            _HANDLE(),
            _HANDLE(),
        )
        self.arrays = []

    def call(self, function, *arguments):
        assert getattr(self.cuda, function)(*arguments) == 0

    def array(self, values):
        """Its copy to the device is still waiting on the stream."""
        self.arrays.append(DeviceArray(self, values))
        return self.arrays[-1]

    def current(self):
        context = _HANDLE()
        self.call("cuCtxGetCurrent", ctypes.byref(context))
        return context.value


@contextmanager
def application(driver, device=0):
    app = Application(driver, device)
    app.call("cuInit", 0)
    app.call("cuDevicePrimaryCtxRetain", ctypes.byref(app.context), device)
    app.call("cuCtxPushCurrent_v2", app.context)
    app.call("cuStreamCreate", ctypes.byref(app.stream), 1)
    try:
        yield app
    finally:
        app.call("cuStreamDestroy_v2", app.stream)
        for array in app.arrays:
            app.call("cuMemFree_v2", array.address)
        app.call("cuCtxPopCurrent_v2", ctypes.byref(_HANDLE()))
        app.call("cuDevicePrimaryCtxRelease_v2", device)


def run_in_place(model, inputs):
    """`model.run` on device arrays with not a byte to spare. The inputs must come out unchanged."""
    launch = model._launch

    def on_device(batch, read, written, stream):
        with application(standin.driver()) as app:
            for output in written:
                output.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN, where nothing is written
            tensors = [*read, *written]
            copies = {at: app.array(x) for at, x in enumerate(tensors) if x.size}
            operands = [copies[at].operand if x.size else x for at, x in enumerate(tensors)]
            launch(batch, operands[: len(read)], operands[len(read) :], app.stream.value)
            for at, copy in copies.items():
                if at < len(read):
                    assert copy.numpy().tobytes() == copy.values.tobytes(), "an input was written"
                else:
                    copy.values[...] = copy.numpy()

    with mock.patch.object(model, "_launch", on_device):
        return model.run(inputs)


class DeviceArray:
    is_copied = False

    def __init__(self, app, values):
        self.app, self.values, self.address, self.streams = app, values, _HANDLE(), []
        app.call("cuMemAlloc_v2", ctypes.byref(self.address), _SIZE(values.nbytes))
        self._copy(self.address, _HANDLE(values.ctypes.data))

    @property
    def operand(self):
        shape, dtype = self.values.shape, self.values.dtype
        return dlpack.DeviceArray(self.address.value, shape, dtype, self.app.device, None, None)

    def numpy(self):
        result = np.empty_like(self.values)
        self._copy(_HANDLE(result.ctypes.data), self.address)
        self.app.call("cuStreamSynchronize", self.app.stream)
        return result

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self.app.device

    def __dlpack__(self, stream, max_version=None):
        """NumPy's own description of the array, moved to the device."""
        self.streams.append(stream)
        if stream != self.app.stream.value:
            self.app.call("cuStreamSynchronize", self.app.stream)
        if max_version:
            capsule = self.values.__dlpack__(max_version=max_version, copy=self.is_copied)
            tensor = _capsule_pointer(capsule, b"dltensor_versioned") + _VERSIONED_HEADER
        else:  # which cannot say that an array is read-only
            capsule = self.values.copy(order="K").__dlpack__()
            tensor = _capsule_pointer(capsule, b"dltensor")
        _HANDLE.from_address(tensor).value = self.address.value
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule

    def _copy(self, to, source):
        self.app.call("cuMemcpyAsync", to, source, _SIZE(self.values.nbytes), self.app.stream)
