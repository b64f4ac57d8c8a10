"""Linking on a new glibc for an old one.

A linker binds each function to its newest version, which an older glibc lacks. glibc 2.34 moved the
thread and dlopen functions into libc under a new version, and libm gains new versions in most
releases. So a library is linked against stubs of those three, which name each function's first
version, in the file that held it then. Every later glibc still answers to that.
"""

import re
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from layoutc.codegen.emit.toolchain import run_compiler
from layoutc.runtime.manifest import read_section

OLDEST = 2, 28

_FIRST_VERSIONS = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17"}
_THREADS = "create join mutex_lock mutex_unlock once sigmask"
_MATHEMATICS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1
    fabs fdim floor fma fmax fmin fmod frexp hypot ilogb j0 j1 jn ldexp lgamma llrint llround log
    log10 log1p log2 logb lrint lround modf nan nearbyint nextafter pow remainder remquo rint round
    scalbln scalbn sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
_ROUND_EVEN = {"GLIBC_2.25": ["roundeven", "roundevenf"]}  # LLVM may call it


def system_libraries(compiler: Sequence[str], architecture: str, folder: Path) -> list[str]:
    """The linker's arguments for what a library needs besides libc. Stubs go to the folder."""
    stubs = _stubs(tuple(compiler), architecture)
    for name, content in stubs.items():
        (folder / name).write_bytes(content)
    return ["-Wl,--as-needed", *(stubs or ["-lm", "-ldl"])]


def warn_if_too_new(library: Path) -> None:
    """Flags in CC, or the toolchain's own defaults, can still bring in something later."""
    names = read_section(library, ".dynstr").decode(errors="replace").split("\0")
    if newer := [name for name in names if name.startswith("GLIBC_") and not _is_old(name)]:
        warnings.warn(
            f"the C compiler made the library need {', '.join(newer)}, so it will not load on "
            f"glibc {OLDEST[0]}.{OLDEST[1]}. Check the flags in CC.",
            stacklevel=1,
        )


def _is_old(version: str) -> bool:
    number = re.match(r"GLIBC_(\d+)\.(\d+)", version)
    return number is not None and (int(number[1]), int(number[2])) <= OLDEST


@cache
def _stubs(compiler: tuple[str, ...], architecture: str) -> dict[str, bytes]:
    """Empty where the compiler's own libc is old enough, or is not glibc."""
    first = _FIRST_VERSIONS[architecture]
    mathematics = [name + suffix for name in _MATHEMATICS.split() for suffix in ("", "f")]
    libraries = {
        "libm.so.6": {first: mathematics, **_ROUND_EVEN},
        "libpthread.so.0": {first: [f"pthread_{name}" for name in _THREADS.split()]},
        "libdl.so.2": {first: ["dlclose", "dlopen", "dlsym"]},
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if not _has_newer_glibc(compiler, folder):
            return {}
        return {name: _stub(compiler, name, own, folder) for name, own in libraries.items()}


def _has_newer_glibc(compiler: Sequence[str], folder: Path) -> bool:
    (folder / "probe.c").write_text("#include <limits.h>\nGLIBC_ __GLIBC__ . __GLIBC_MINOR__\n")
    run_compiler(compiler, ["-E", "-P", "probe.c", "-o", "probe.i"], folder)
    version = re.search(r"GLIBC_ (\d+) \. (\d+)", (folder / "probe.i").read_text())
    return version is not None and (int(version[1]), int(version[2])) > OLDEST


def _stub(
    compiler: Sequence[str], soname: str, versions: dict[str, list[str]], folder: Path
) -> bytes:
    script = (f"{version} {{ {'; '.join(names)}; }};\n" for version, names in versions.items())
    (folder / "versions").write_text("".join(script))
    (folder / "stub.s").write_text(_assembly(name for own in versions.values() for name in own))
    naming = "-Wl,--version-script=versions", f"-Wl,-soname={soname}"
    run_compiler(compiler, ["-shared", "-nostdlib", *naming, "stub.s", "-o", "stub"], folder)
    return (folder / "stub").read_bytes()


def _assembly(functions: Iterable[str]) -> str:
    defined = (f".globl {name}\n.type {name}, %function\n{name}: ret\n" for name in functions)
    return f'.text\n{"".join(defined)}.section .note.GNU-stack, "", %progbits\n'
