"""PTX from nvcc, with or without CUTLASS, and from Triton."""

import hashlib
import re
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from layoutc.codegen.cuda import find_nvcc
from layoutc.codegen.emit.toolchain import run_tool
from tests.evidence.device import Kernel

CACHE = Path(__file__).parents[2] / "build" / "evidence"


def nvcc_ptx(source, arch, *flags):
    """Of a file. It is kept under build/, since CUTLASS takes long."""
    nvcc = find_nvcc().path
    flags = "--ptx", f"-arch={arch}", "-std=c++17", "-w", *flags
    texts = [path.read_text() for path in (source, *_headers_beside(source))]
    digest = hashlib.sha256(repr((nvcc, flags, texts)).encode()).hexdigest()[:16]
    kept = CACHE / f"{source.stem}-{digest}.ptx"
    if not kept.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as folder:
            run_tool("nvcc", [nvcc, *flags, str(source), "-o", "new.ptx"], Path(folder))
            Path(folder, "new.ptx").rename(kept)
    return kept.read_text()


def cutlass_ptx(source, arch, *flags):
    return nvcc_ptx(source, arch, *cutlass_flags(), *flags)


def cutlass_flags():
    """Skips the test if the headers are not installed."""
    try:
        files = metadata.files("nvidia-cutlass")
    except metadata.PackageNotFoundError:
        pytest.skip("CUTLASS's headers come with the extra `references`")
    header = next(file for file in files if file.match("include/cutlass/cutlass.h"))
    return f"-I{Path(header.locate()).parents[1]}", "--expt-relaxed-constexpr", "-DNDEBUG"


def import_triton():
    return pytest.importorskip("triton", reason="Triton comes with the extra `references`")


def triton_kernel(*arguments, **options):
    return triton_compiled(*arguments, **options)[0]


def triton_compiled(function, capability, types, constants, aligned=(), **options):
    """Gives the kernel and Triton's metadata.

    `types` are as Triton names them. The `aligned` pointers and sizes are multiples of 16.
    """
    triton = import_triton()
    signature = {name: types.get(name, "constexpr") for name in function.arg_names}
    hints = {(function.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = triton.compiler.ASTSource(function, signature, constants, hints)
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    built = triton.compile(source, target=target, options={"enable_fp_fusion": True, **options})
    about, unused_scratch = built.metadata, (bytes(8), bytes(8))
    threads = 32 * about.num_warps
    return Kernel(built.asm["ptx"], about.name, threads, about.shared, unused_scratch), about


def _headers_beside(source):
    return [source.with_name(x) for x in re.findall(r'#include "(.*)"', source.read_text())]
