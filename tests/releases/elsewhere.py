"""Runs a layoutc command as if on one particular machine, since measured times are kept by CPU.

With FORBID_MEASURING set, the command fails as soon as it loads a library to time it.
"""

import os
import platform
import runpy
import sys
from pathlib import Path

import cffi

CPUINFO = "vendor_id\t: Made up\ncpu family\t: 1\nmodel\t\t: 1\nflags\t\t: sse2\n\n"


def main():
    import tvm  # noqa: F401  (its own libraries are for the real machine)

    read_text = Path.read_text
    Path.read_text = lambda path, *rest, **options: (
        CPUINFO if str(path) == "/proc/cpuinfo" else read_text(path, *rest, **options)
    )
    os.sched_getaffinity = lambda process: {0, 1}
    platform.machine = lambda: "x86_64"
    if os.environ.get("FORBID_MEASURING"):
        cffi.FFI.dlopen = lambda *_: sys.exit("it measured")
    runpy.run_module("layoutc", run_name="__main__")


if __name__ == "__main__":
    main()
