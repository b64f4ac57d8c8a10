"""Joining a model's objects with the runtime, into a shared library or a static archive."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from layoutc.codegen.cache import Cache, key_of
from layoutc.codegen.emit.dispatch import Variant, dispatch_source, variant_prefix
from layoutc.codegen.emit.emitter import Emitter
from layoutc.codegen.emit.glibc import system_libraries, warn_if_too_new
from layoutc.codegen.emit.toolchain import run_compiler, run_tool
from layoutc.codegen.plan.bundle import Bundle
from layoutc.runtime.abi import (
    DRIVER_ERROR,
    FUNCTIONS,
    INSTRUMENT,
    MANIFEST_SECTION,
    SHAPE_FUNCTIONS,
    SOURCES,
    STATE_FUNCTIONS,
    VARIANT,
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
    parts = _with_runtime(compiler, emitter.runtime, name, folder)
    exported = [f"{name}_{function}" for function in _functions(bundle)]
    return _link(compiler, emitter.machine.architecture, parts, exported, name, file_name, folder)


def link_variants(
    compiler: Sequence[str],
    variants: Sequence[Variant],
    name: str,
    file_name: str,
    folder: Path,
) -> Path:
    """The folder holds one for each variant, named by its prefix and filled as for `link`."""
    functions, objects = _functions(variants[0].bundle), []
    for number, variant in enumerate(variants):
        own = folder / (prefix := variant_prefix(number))
        parts = _with_runtime(compiler, variant.emitter.runtime, name, own)
        renamed = {f"{name}_{function}": f"{prefix}_{function}" for function in functions}
        objects.append(f"{prefix}/{_merge(compiler, parts, renamed, prefix, own)}")
    conditions = [variant.emitter.preference() for variant in variants]
    (folder / "dispatch.c").write_text(dispatch_source(name, functions, conditions))
    parts = [*_C_FLAGS, "dispatch.c", *objects]
    exported = [f"{name}_{function}" for function in (*functions, VARIANT)]
    architecture = variants[0].emitter.machine.architecture
    return _link(compiler, architecture, parts, exported, name, file_name, folder)


def link_part(compiler: Sequence[str], emitter: Emitter[Any], prefix: str, folder: Path) -> Path:
    """One object file, with no manifest. The folder is filled as for `link`, under "model"."""
    parts = _with_runtime(compiler, emitter.runtime, "model", folder)
    functions = "create", "destroy", DRIVER_ERROR, *STATE_FUNCTIONS
    renamed = {f"model_{function}": f"{prefix}_{function}" for function in functions}
    unlisted = f"--remove-section={MANIFEST_SECTION}"
    return folder / _merge(compiler, parts, renamed, prefix, folder, unlisted)


def _functions(bundle: Bundle) -> list[str]:
    return [*_PUBLIC, INSTRUMENT, *(STATE_FUNCTIONS if bundle.state else ())]


def _with_runtime(compiler: Sequence[str], runtime: str, name: str, folder: Path) -> list[str]:
    """Adds the runtime to the folder, and gives the compiler's arguments for all that is there."""
    (folder / "model.h").write_text(_RUNTIME_HEADER)
    for object_name, content in _runtime_objects(name, runtime, tuple(compiler)).items():
        (folder / object_name).write_bytes(content)
    objects = sorted(x.name for x in folder.glob("*.o"))
    return [*_C_FLAGS, f"-I{SOURCES / runtime}", "model.c", *objects]


def _link(
    compiler: Sequence[str],
    architecture: str,
    parts: Sequence[str],
    exported: Sequence[str],
    name: str,
    file_name: str,
    folder: Path,
) -> Path:
    if file_name.endswith(".a"):
        merged = _merge(compiler, parts, {symbol: symbol for symbol in exported}, name, folder)
        run_tool("ar", [_program(compiler, "ar"), "rcsD", "library", merged], folder)
    else:
        (folder / "exports").write_text(f"{{ global: {'; '.join(exported)}; local: *; }};")
        naming = "-Wl,--version-script=exports", "-Xlinker", f"-soname={file_name}"
        libraries = system_libraries(compiler, architecture, folder)
        run_compiler(
            compiler,
            [*parts, "-shared", *_LINKER_FLAGS, *naming, *libraries, "-o", "library"],
            folder,
        )
        warn_if_too_new(folder / "library")
    return folder / "library"


def _merge(
    compiler: Sequence[str],
    parts: Sequence[str],
    kept: Mapping[str, str],
    stem: str,
    folder: Path,
    *more: str,
) -> str:
    """Makes one object file, whose only global symbols are those `kept`, under their new names."""
    run_compiler(
        compiler, [*parts, "-r", "-nostdlib", "-Wl,-z,noexecstack", "-o", "merged"], folder
    )
    options = [*more, *(f"--redefine-sym={old}={new}" for old, new in kept.items() if old != new)]
    options += [f"--keep-global-symbol={new}" for new in kept.values()]
    run_tool("objcopy", [_program(compiler, "objcopy"), *options, "merged", f"{stem}.o"], folder)
    return f"{stem}.o"


def _program(compiler: Sequence[str], tool: str) -> str:
    return run_tool(tool, [*compiler, f"-print-prog-name={tool}"]).strip()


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
