"""Building a program into a shared library and a header."""

from __future__ import annotations

import ctypes
import operator
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from layoutc.atomic import drafts_for
from layoutc.codegen.emit.c_source import HEADER_MARK, WEIGHTS_FILE, header, model_source
from layoutc.codegen.emit.dispatch import Variant, variant_prefix
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.emit.emitter import Emitter, Symbols
from layoutc.codegen.emit.linking import link, link_part, link_variants
from layoutc.codegen.emit.toolchain import find_compiler
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.weights import WeightBlob
from layoutc.errors import UsageError
from layoutc.ir import Value
from layoutc.ops.narrow_weights import LoadedConstant

# A stage, and how many of its items are done, of how many.
Progress = Callable[[str, int, int], None]


def quietly(stage: str, done: int, total: int) -> None:
    """Shows no progress."""


@dataclass(frozen=True)
class Destination:
    """Where a library goes, and the prefix of its symbols."""

    library: Path
    name: str

    @classmethod
    def checked(cls, library: Path, name: str | None, model: Path | None = None) -> Destination:
        """Find now what would otherwise fail only once all the work is done."""
        if name is None:
            name = re.sub(r"[^A-Za-z0-9]+", "_", library.stem).strip("_")
            name = name if name[:1].isalpha() else f"model_{name}".rstrip("_")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise UsageError(f"the name {name!r} must be a C identifier that starts with a letter")
        if hasattr(ctypes.CDLL("libc.so.6"), f"{name}_create"):
            raise UsageError(f"libc already has {name}_create. Choose another prefix with --name.")
        if library.is_dir() or library.suffix == ".h":
            raise UsageError(
                f"cannot write the library to {library}. Name a file such as model.so."
            )
        if model and model.resolve() == library.resolve():
            raise UsageError(f"the library would overwrite the model {model}. Name another file.")
        if not library.parent.is_dir():
            raise UsageError(f"cannot write {library}: the folder {library.parent} does not exist")
        if not os.access(library.parent, os.W_OK):
            raise UsageError(f"cannot write {library}: the folder {library.parent} is read-only")
        destination = cls(library, name)
        _require_replaceable(destination.header)
        return destination

    @property
    def is_archive(self) -> bool:
        return self.library.suffix == ".a"

    @property
    def header(self) -> Path:
        return self.library.with_suffix(".h")


def write_library(
    bundle: Bundle,
    emitter: Emitter[Any],
    destination: Destination,
    progress: Progress = quietly,
    *,
    weightless: bool = False,
) -> int:
    """Both files are built apart and then renamed, so a failure leaves the old ones whole.

    Gives the size of the weights. A `weightless` library leaves them out, for a profiler to bring.
    """
    name, library = destination.name, destination.library
    with drafts_for(library) as folder:
        weight_bytes = _write_pieces(bundle, emitter, name, folder, progress, weightless)
        progress("Linking", 0, 1)
        compiler = find_compiler(emitter.machine.architecture)
        linked = link(compiler, bundle, emitter, name, library.name, folder)
        _publish(linked, header(bundle, emitter.machine.name, name), destination)
    return weight_bytes


def write_variants(
    variants: Sequence[Variant], destination: Destination, progress: Progress = quietly
) -> None:
    """One library that holds them all, and as it loads takes the first that suits the CPU."""
    first, name, library = variants[0], destination.name, destination.library
    if len(variants) == 1:
        write_library(first.bundle, first.emitter, destination, progress)
        return
    with drafts_for(library) as folder:
        for number, variant in enumerate(variants):
            (own := folder / variant_prefix(number)).mkdir()
            _write_pieces(variant.bundle, variant.emitter, name, own, progress)
        progress("Linking", 0, 1)
        compiler = find_compiler(first.emitter.machine.architecture)
        linked = link_variants(compiler, variants, name, library.name, folder)
        targets = ", ".join(dict.fromkeys(x.emitter.machine.name for x in variants))
        _publish(linked, header(first.bundle, targets, name), destination)


def write_part(bundle: Bundle, emitter: Emitter[Any], prefix: str, folder: Path) -> None:
    """Adds to the folder an object file that is a whole library, for another to call."""
    (own := folder / prefix).mkdir()
    _write_pieces(bundle, emitter, "model", own, quietly)
    compiler = find_compiler(emitter.machine.architecture)
    link_part(compiler, emitter, prefix, own).rename(folder / f"{prefix}.o")


def _write_pieces(
    bundle: Bundle,
    emitter: Emitter[Any],
    name: str,
    folder: Path,
    progress: Progress,
    weightless: bool = False,
) -> int:
    """All that is linked, but for the runtime. Gives the size of the weights."""
    steps = [*(step for _, step in bundle.steps), *bundle.loads]
    symbols = emitter.symbols(dict.fromkeys(step.launch for step in steps))
    _run_jobs(emitter.kernel_jobs(symbols, folder), progress)
    progress("Packing weights", 0, 1)
    return _write_sources(bundle, emitter, name, symbols, folder, weightless)


def _publish(linked: Path, header_text: str, destination: Destination) -> None:
    (draft := linked.with_name("header")).write_text(header_text)
    _require_replaceable(destination.header)  # again, since a compile can take minutes
    draft.replace(destination.header)
    linked.replace(destination.library)


def _require_replaceable(header: Path) -> None:
    """The user named only the library, and may not expect a header beside it."""
    if not os.path.lexists(header):
        return
    with suppress(OSError), header.open(encoding="utf-8-sig", errors="replace") as file:
        if file.read(len(HEADER_MARK)) == HEADER_MARK:
            return
    raise UsageError(
        f"the library's header would replace {header}, which layoutc did not write. "
        "Give the library another name, or move that file."
    )


def _run_jobs(jobs: Sequence[Callable[[], None]], progress: Progress) -> None:
    progress("Building kernels", 0, len(jobs))
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        for done, _ in enumerate(pool.map(operator.call, jobs), 1):
            progress("Building kernels", done, len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _write_sources(
    bundle: Bundle,
    emitter: Emitter[Any],
    name: str,
    symbols: Symbols,
    folder: Path,
    weightless: bool,
) -> int:
    with (folder / WEIGHTS_FILE).open("wb") as file:
        blob = WeightBlob(file)

        @cache
        def weight(value: Value) -> int:
            assert value.constant is not None
            if weightless:
                return blob.reserve(value.type.nbytes)
            if isinstance(value.node.op, LoadedConstant):
                return blob.reserve_loaded(value)
            return blob.add(value.constant, value.type.layout)

        sizes = SizeTable()
        description = model_source(bundle, emitter.machine, name, sizes)
        program = emitter.program_source(bundle, symbols, weight, sizes)
        (folder / "model.c").write_text(f"{description}\n{program}")
    return blob.size
