"""Launching any PTX on the stand-in."""

import ctypes
import re
import struct
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tests.cuda.arrays import DeviceArray, application

_HANDLE = ctypes.c_void_p
_MAX_DYNAMIC_SHARED_BYTES = 8
_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class RefusedError(Exception):
    """The stand-in's objection."""


@dataclass(frozen=True)
class Kernel:
    """A kernel in some PTX, with the shape of its blocks and any arguments that come last."""

    ptx: str
    name: str
    threads: int
    shared_bytes: int = 0
    hidden_arguments: tuple = ()


class Device:
    """Work is put off until an array is read, or `wait` is called."""

    def __init__(self, driver, app):
        self.driver, self.app, self.modules = driver, app, {}

    def call(self, function, *arguments):
        if getattr(self.driver.cuda, function)(*arguments):
            raise RefusedError(self.driver.take_errors())

    def array(self, values):
        """A copy in C order. It has `address` and `numpy()`."""
        return self.app.array(np.array(values, order="C"))

    def launch(self, kernel, grid, *arguments, stream=None, is_dependent=False):
        """An int is 32 bits wide, and so is a float. Bytes and NumPy's scalars go as they are."""
        function = self._function(kernel)
        values = [
            ctypes.create_string_buffer(_bytes_of(x))
            for x in (*arguments, *kernel.hidden_arguments)
        ]
        pointers = (_HANDLE * len(values))(*map(ctypes.addressof, values))
        shape = *(*grid, 1, 1)[:3], kernel.threads, 1, 1, kernel.shared_bytes
        attribute = (ctypes.c_int * 18)(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, is_dependent)
        stream = (stream or self.app.stream).value
        config = struct.pack("7IPPI", *shape, stream, ctypes.addressof(attribute), 1)
        self.call("cuLaunchKernelEx", config, function, pointers, None)

    def wait(self):
        self.call("cuStreamSynchronize", self.app.stream)

    def _function(self, kernel):
        if kernel.ptx not in self.modules:
            module = _HANDLE()
            self.call("cuModuleLoadData", ctypes.byref(module), _fat_binary(kernel.ptx))
            self.modules[kernel.ptx] = module
        function, module = _HANDLE(), self.modules[kernel.ptx]
        self.call("cuModuleGetFunction", ctypes.byref(function), module, kernel.name.encode())
        self.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, kernel.shared_bytes)
        return function


@contextmanager
def opened(driver, capability=90):
    with driver.configured(capability=capability), application(driver) as app:
        device = Device(driver, app)
        app.call = device.call
        try:
            yield device
        finally:
            try:
                device.wait()
            finally:
                for module in device.modules.values():
                    device.call("cuModuleUnload", module)


def _bytes_of(argument):
    if isinstance(argument, DeviceArray):
        return bytes(argument.address)
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if isinstance(argument, int | float):
        return struct.pack("i" if isinstance(argument, int) else "f", argument)
    return bytes(argument)


def _fat_binary(ptx):
    """With one entry, as fatbin.h reads it."""
    text, capability = ptx.encode() + b"\0", int(re.search(r"\.target sm_(\d+)", ptx)[1])
    entry = struct.pack("HHIQ4I", 1, 0, 32, len(text), 0, 0, 0, capability) + text
    return struct.pack("IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
