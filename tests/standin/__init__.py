"""A stand-in for NVIDIA's driver, which runs a library's PTX. See docs/cuda-testing.md."""

import ctypes
import fcntl
import hashlib
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import networkx as nx

SOURCES = Path(__file__).parent
# Products are rounded before they are added unless the PTX says fma.
FLAGS = "-std=c++20 -O3 -fPIC -fvisibility=hidden -fwrapv -fno-strict-aliasing -ffp-contract=off"
FLAGS += " -fno-math-errno -Wall -Werror" + " -march=native" * (platform.machine() == "x86_64")


def _object(folder, source):
    path = folder / f"{source.stem}.o"
    subprocess.run(["c++", *FLAGS.split(), "-pthread", "-c", source, "-o", path], check=True)
    return path


@cache
def library_path():
    """Built once for each state of the sources, and for each kind of CPU."""
    features = [x for x in Path("/proc/cpuinfo").read_text().splitlines() if "flags" in x][:1]
    texts = [FLAGS, *features, *(x.read_text() for x in sorted(SOURCES.glob("*.[ch]*")))]
    digest = hashlib.sha256("".join(texts).encode()).hexdigest()[:16]
    folder = SOURCES.parents[1] / "build" / f"standin-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "libcuda.so.1").exists():
            linking = "-shared", "-pthread", "-Wl,-soname,libcuda.so.1", "-o", folder / "new"
            with ThreadPoolExecutor() as pool:
                objects = list(pool.map(partial(_object, folder), sorted(SOURCES.glob("*.cpp"))))
            subprocess.run(["c++", *objects, *linking], check=True)
            (folder / "new").rename(folder / "libcuda.so.1")
    return folder / "libcuda.so.1"


def build_nccl(folder):
    """A stand-in for NCCL, for processes whose LD_LIBRARY_PATH has the folder."""
    command = (
        "c++",
        "-std=c++20",
        "-Wall",
        "-Werror",
        "-fPIC",
        "-shared",
        SOURCES / "nccl" / "nccl.cpp",
    )
    subprocess.run([*command, library_path(), "-o", folder / "libnccl.so.2"], check=True)


class Settings(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("devices", "capability", "version")),
        ("memory", ctypes.c_uint64),
        *((name, ctypes.c_int) for name in ("failing_call", "counts")),
        *((name, ctypes.c_int) for name in ("multiprocessors", "dropped_edge")),
    )


@dataclass(frozen=True)
class CountedLaunch:
    kernel: str
    device: int
    asked_bytes: int
    moved_bytes: int
    ideal_shared_passes: int
    shared_passes: int


class Driver:
    """Once it is loaded, every `dlopen("libcuda.so.1")` of this process finds it."""

    def __init__(self):
        self.cuda = cuda = ctypes.CDLL(library_path())
        cuda.standin_settings.restype = ctypes.POINTER(Settings)
        cuda.standin_take_errors.restype = cuda.standin_take_launches.restype = ctypes.c_char_p
        cuda.standin_latest_graph.restype = ctypes.c_char_p
        cuda.standin_used_memory.restype = cuda.standin_copied_bytes.restype = ctypes.c_uint64
        self.settings = cuda.standin_settings().contents

    @contextmanager
    def configured(self, **settings):
        before = {name: getattr(self.settings, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(self.settings, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self.settings, name, value)

    def take_errors(self):
        """Why calls have failed since it was last asked."""
        return self.cuda.standin_take_errors().decode()

    def take_launches(self):
        lines = map(str.split, self.cuda.standin_take_launches().decode().splitlines())
        return [CountedLaunch(name, *map(int, numbers)) for name, *numbers in lines]

    def latest_graph(self):
        """The one launched last. Its nodes are numbered, and have `kernel` and `is_dependent`."""
        graph = nx.DiGraph()
        for node, line in enumerate(self.cuda.standin_latest_graph().decode().splitlines()):
            kernel, is_dependent, *predecessors = line.split()
            graph.add_node(node, kernel=kernel, is_dependent=is_dependent == "1")
            graph.add_edges_from((int(earlier), node) for earlier in predecessors)
        return graph

    @contextmanager
    def counting(self, *functions):
        """Gives a dict, which afterwards holds the calls to each function within the block."""
        calls = {name: -self.cuda.standin_calls(name.encode()) for name in functions}
        yield calls
        for name in functions:
            calls[name] += self.cuda.standin_calls(name.encode())

    def copied_bytes(self):
        """All that has gone to, from and between devices so far."""
        return self.cuda.standin_copied_bytes()

    def live(self):
        """A count of all that could leak."""
        return self.cuda.standin_live()


driver = cache(Driver)
