"""NVIDIA's compiler, from the system or from its PyPI packages."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.emit.toolchain import run_tool
from layoutc.errors import BuildError, UsageError

_PACKAGES = "cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]~=13.0.0"


@dataclass(frozen=True)
class Nvcc:
    """One installation: its CUDA release, and the architectures that it knows."""

    path: str
    major: int
    capabilities: tuple[int, ...]

    def require(self, gpu: Gpu) -> None:
        if unknown := set(gpu.capabilities) - set(self.capabilities):
            known = ", ".join(f"sm_{capability}" for capability in self.capabilities)
            raise UsageError(f"{self.path} does not know sm_{min(unknown)}. It knows {known}.")

    def build(self, source: Path, gpu: Gpu) -> None:
        """Write a fatbin beside the source: a cubin for each architecture, and PTX for the rest."""
        virtual = f"compute_{gpu.versions[0]}"
        codes = ",".join([*(f"sm_{version}" for version in gpu.versions), virtual])
        flags = "--fatbin", "--no-compress", "-w", f"-gencode=arch={virtual},code=[{codes}]"
        run_tool("nvcc", [self.path, *flags, source.name], source.parent)


def find_nvcc() -> Nvcc:
    home = os.environ.get("CUDA_HOME")
    found = (home and shutil.which("nvcc", path=f"{home}/bin")) or shutil.which("nvcc")
    found = found or packaged_tool("nvcc")
    if not found:
        raise BuildError(
            "compiling for CUDA needs nvcc, and none is in CUDA_HOME or on the PATH. Install the "
            f"CUDA toolkit, or NVIDIA's packages with: pip install '{_PACKAGES}'"
        )
    return _examined(str(Path(found).absolute()))


def packaged_tool(name: str) -> str | None:
    try:
        files = metadata.files(f"nvidia-cuda-{name}") or []
    except metadata.PackageNotFoundError:
        return None
    return next((str(file.locate()) for file in files if file.match(f"bin/{name}")), None)


@cache
def _examined(path: str) -> Nvcc:
    release = re.search(r"release (\d+)\.", run_tool("nvcc", [path, "--version"]))
    if not release or int(release[1]) < 12:
        raise BuildError(f"{path} is not from CUDA 12 or later. Name a newer one in CUDA_HOME.")
    codes = re.findall(r"sm_(\d+)", run_tool("nvcc", [path, "--list-gpu-code"]))
    return Nvcc(path, int(release[1]), tuple(sorted(set(map(int, codes)))))
