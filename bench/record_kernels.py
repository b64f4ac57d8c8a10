"""Compiles a model for each target, and writes every module that TVM generates to a folder.

`bench.same_kernels` runs this file with the layoutc of any revision. So it uses only
`layoutc.compile`, and listens at TVM's code generators.
"""

import hashlib
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tvm

import layoutc

_BUILDS = ("cpu", "fp32"), ("cuda:sm_80", "fp32"), ("cuda:sm_80", "tf32"), ("cuda:sm_80", "fp16")
_GENERATORS = {"target.build.llvm": "ll", "target.build.cuda": "cuda"}
# Kernels' names, and the addresses that TVM names buffers by in LLVM's metadata.
_INCIDENTAL = re.compile(r'lc_(kernel\d+|[0-9a-f]{32})|"0x[0-9a-f]+')


def _record_kernels(folder: Path) -> None:
    """From now on, write each module that TVM generates to the folder, named by its content."""
    find = tvm.get_global_func

    def recording(generate: Callable[..., Any], language: str) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            module = generate(*arguments)
            text = _INCIDENTAL.sub("_", module.inspect_source(language))
            name = hashlib.sha256(text.encode()).hexdigest()[:16]
            (folder / f"{name}.{language}").write_text(text)
            return module

        return run

    def find_recording(name: str, *arguments: Any, **options: Any) -> Any:
        found = find(name, *arguments, **options)
        return recording(found, _GENERATORS[name]) if name in _GENERATORS else found

    tvm.get_global_func = find_recording


def _skip_nvcc() -> None:
    """It would take most of the time, and only its input is wanted."""
    run = subprocess.run

    def run_but_nvcc(command: list[str], **options: Any) -> Any:
        if "--fatbin" not in command:
            return run(command, **options)
        Path(options["cwd"], command[-1]).with_suffix(".fatbin").touch()
        return subprocess.CompletedProcess(command, 0, "", "")

    subprocess.run = run_but_nvcc  # type: ignore[assignment]


def main(model: Path, folder: Path) -> None:
    _record_kernels(folder)
    _skip_nvcc()
    graph = layoutc.read(model)
    for target, precision in _BUILDS:
        layoutc.compile(graph, target=target, precision=precision)  # type: ignore[arg-type]


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
