"""The few collectives of NVIDIA's NCCL that training uses, on memory of the GPU."""

import ctypes
import importlib.util
import socket
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from layoutc.errors import BuildError
from layoutc.runtime.gpu import CudaDevice
from layoutc.train.communicator import Communicator

_LIBRARY = "libnccl.so.2"
_FIRST_WITH_AVERAGE = 21000  # 2.10
_BYTES, _FLOAT32, _AVERAGE = 1, 7, 4  # ncclUint8, ncclFloat32 and ncclAvg
_NON_BLOCKING = 1


class NcclUniqueId(ctypes.Structure):
    """What the ranks find each other by. It is passed by value."""

    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Nccl:
    """A communicator of all the ranks, and the stream that its collectives run on."""

    def __init__(self, library: ctypes.CDLL, comm: Communicator, gpu: CudaDevice) -> None:
        self._library, self._gpu = library, gpu
        self._handle, self._stream, unique = c_void_p(), c_void_p(), NcclUniqueId()
        library.ncclGetErrorString.restype = ctypes.c_char_p
        if comm.rank == 0:
            self._call("ncclGetUniqueId", byref(unique))
        unique = NcclUniqueId.from_buffer_copy(comm.allgather(bytes(unique))[0])
        with ExitStack() as stack:
            stack.enter_context(gpu.retained())
            with gpu.current():
                gpu.call("cuStreamCreate", byref(self._stream), _NON_BLOCKING)
                stack.callback(gpu.release, "cuStreamDestroy_v2", self._stream)
                self._call("ncclCommInitRank", byref(self._handle), comm.size, unique, comm.rank)
            stack.callback(library.ncclCommAbort, self._handle)  # which waits for no other rank
            weakref.finalize(self, stack.pop_all().close).atexit = False

    @classmethod
    def among(cls, comm: Communicator, ordinal: int | None) -> "Nccl | None":
        """If every rank has NCCL and a GPU to itself. All call it, even those with no GPU."""
        gpu = CudaDevice(ordinal) if ordinal is not None and comm.size > 1 else None
        library = _opened() if gpu else None
        gpus = comm.allgather((socket.gethostname(), gpu.uuid) if gpu and library else None)
        if not (gpu and library) or None in gpus or len(set(gpus)) < comm.size:
            return None
        return cls(library, comm, gpu)

    @contextmanager
    def group(self) -> Iterator[None]:
        """The collectives within the block are launched as one, as it ends."""
        with self._gpu.current():
            self._call("ncclGroupStart")
            yield
            self._call("ncclGroupEnd")

    def average(self, address: int, count: int) -> None:
        """Of so many float32, in place."""
        self._collective("ncclAllReduce", address, count, _FLOAT32, _AVERAGE)

    def broadcast(self, address: int, nbytes: int, root: int) -> None:
        self._collective("ncclBroadcast", address, nbytes, _BYTES, root)

    def wait(self) -> None:
        with self._gpu.current():
            self._gpu.call("cuStreamSynchronize", self._stream)

    def _collective(self, function: str, address: int, count: int, *settings: int) -> None:
        place = c_void_p(address)
        self._call(function, place, place, c_size_t(count), *settings, self._handle, self._stream)

    def _call(self, function: str, *arguments: object) -> None:
        if result := getattr(self._library, function)(*arguments):
            reason = self._library.ncclGetErrorString(result).decode()
            raise BuildError(f"NCCL failed: {function} says {reason}. NCCL_DEBUG=WARN tells more.")


def _opened() -> ctypes.CDLL | None:
    """The system's, or else that of NVIDIA's Python package."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    for path in (_LIBRARY, *(Path(folder, "nccl", "lib", _LIBRARY) for folder in folders)):
        with suppress(OSError):
            library, version = ctypes.CDLL(str(path)), ctypes.c_int()
            if not library.ncclGetVersion(byref(version)) and version.value >= _FIRST_WITH_AVERAGE:
                return library
    return None
