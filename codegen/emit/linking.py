"""Joining a model's objects with the runtime, into a shared library or a static archive."""

import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from layoutc.codegen.cache import Cache, key_of
from layoutc.codegen.emit.emitter import Emitter
from layoutc.codegen.emit.glibc import system_libraries, warn_if_too_new
from layoutc.codegen.emit.toolchain import run_compiler, run_tool
from layoutc.codegen.plan.bundle import Bundle
from layoutc.runtime.abi import (
    DRIVER_ERROR,
    FUNCTIONS,
    INSTRUMENT,
    SHAPE_FUNCTIONS,
    SOURCES,
    STATE_FUNCTIONS,
    declarations,
)

_C_FLAGS = "-std=gnu11", "-fPIC", "-pthread", "-I.", f"-I{SOURCES}"
_LINKER_FLAGS = "-Wl,-Bsymbolic", "-Wl,-z,defs", "-Wl,-z,noexecstack"
_PUBLIC = *FUNCTIONS, DRIVER_ERROR, *SHAPE_FUNCTIONS
_RUNTIME_HEADER = f"#include <stdint.h>\n{declarations('model')}"


def link(
    compiler: Sequence[str],
    bundle: Bundle,
    emitter: Emitter[Any],
    name: str,
    file_name: str,
    folder: Path,
) -> Path:
    """The folder holds model.c and the kernels' objects. Only the interface stays visible."""
    runtime = emitter.runtime
    (folder / "model.h").write_text(_RUNTIME_HEADER)
    for object_name, content in _runtime_objects(name, runtime, tuple(compiler)).items():
        (folder / object_name).write_bytes(content)
    parts = [
        *_C_FLAGS,
        f"-I{SOURCES / runtime}",
        "model.c",
        *sorted(x.name for x in folder.glob("*.o")),
    ]
    private = [INSTRUMENT, *(STATE_FUNCTIONS if bundle.state else ())]
    exported = [f"{name}_{function}" for function in (*_PUBLIC, *private)]

    if file_name.endswith(".a"):
        run_compiler(
            compiler, [*parts, "-r", "-nostdlib", "-Wl,-z,noexecstack", "-o", "model"], folder
        )
        objcopy, ar = (
            run_tool(tool, [*compiler, f"-print-prog-name={tool}"]).strip()
            for tool in ("objcopy", "ar")
        )
        kept = (f"--keep-global-symbol={symbol}" for symbol in exported)
        run_tool("objcopy", [objcopy, *kept, "model", f"{name}.o"], folder)
        run_tool("ar", [ar, "rcsD", "library", f"{name}.o"], folder)
    else:
        (folder / "exports").write_text(f"{{ global: {'; '.join(exported)}; local: *; }};")
        naming = "-Wl,--version-script=exports", "-Xlinker", f"-soname={file_name}"
        libraries = system_libraries(compiler, emitter.machine.architecture, folder)
        run_compiler(
            compiler,
            [*parts, "-shared", *_LINKER_FLAGS, *naming, *libraries, "-o", "library"],
            folder,
        )
        warn_if_too_new(folder / "library")
    return folder / "library"


@cache
def _runtime_objects(name: str, runtime: str, compiler: tuple[str, ...]) -> dict[str, bytes]:
    """They are cached, since building them takes longer than a small model does."""
    renames = [f"-Dmodel_{x}={name}_{x}" for x in (*_PUBLIC, INSTRUMENT, *STATE_FUNCTIONS)]
    sources = sorted((*SOURCES.glob("*.c"), *(SOURCES / runtime).glob("*.c")))
    texts = [path.read_text() for path in sorted(SOURCES.rglob("*.*"))]
    version = run_tool(f"the C compiler {compiler[0]}", [*compiler, "--version"])
    build = key_of(compiler, version, _C_FLAGS, renames, _RUNTIME_HEADER, texts)
    keys = {f"{source.stem}.o": key_of(build, runtime, source.name) for source in sources}
    known = Cache("kernels").get(keys.values())
    if len(known) < len(keys):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "model.h").write_text(_RUNTIME_HEADER)
            run_compiler(compiler, [*_C_FLAGS, "-O2", *renames, "-c", *map(str, sources)], folder)
            known = {key: (folder / file).read_bytes() for file, key in keys.items()}
        Cache("kernels").put(known)
    return {file: known[key] for file, key in keys.items()}
