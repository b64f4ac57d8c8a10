"""Whether a change left the generated kernels alone: `python -m bench.same_kernels REVISION`.

Compiles the ten networks with this tree and with a git revision, and compares their LLVM IR and
CUDA source. It uses only `layoutc.compile`, and listens at TVM's code generators, so it works
across any rearrangement of the compiler.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

from bench.networks import NAMES, network

_ROOT = Path(__file__).parents[1]
_BUILDS = ("cpu", "fp32"), ("cuda:sm_80", "fp32"), ("cuda:sm_80", "tf32"), ("cuda:sm_80", "fp16")
_GENERATORS = {"target.build.llvm": "ll", "target.build.cuda": "cuda"}
# Kernels' names, and the addresses that TVM names buffers by in LLVM's metadata.
_INCIDENTAL = re.compile(r'lc_(kernel\d+|[0-9a-f]{32})|"0x[0-9a-f]+')


def _record_kernels(folder: Path) -> None:
    """From now on, write each module that TVM generates to the folder, named by its content."""
    import tvm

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


def _compile(model: Path, folder: Path) -> None:
    import layoutc

    _record_kernels(folder)
    _skip_nvcc()
    graph = layoutc.read(model)
    for target, precision in _BUILDS:
        layoutc.compile(graph, target=target, precision=precision)  # type: ignore[arg-type]


def _kernels(tree: Path, model: Path, folder: Path) -> set[str]:
    """The modules that the layoutc in `tree` generates, with an empty cache."""
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(tree), "LAYOUTC_CACHE": cache}
        command = [sys.executable, __file__, "--record", str(model), str(folder)]
        subprocess.run(command, env=environment, cwd=tree, check=True)
    return {path.name for path in folder.iterdir()}


def _check_out(revision: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", revision], cwd=_ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--networks", nargs="+", choices=NAMES, default=NAMES)
    arguments = parser.parse_args()

    (_ROOT / "build").mkdir(exist_ok=True)
    output, changed = Path(tempfile.mkdtemp(prefix="kernels-", dir=_ROOT / "build")), 0
    with tempfile.TemporaryDirectory() as temporary:
        tree, model = _check_out(arguments.revision, Path(temporary)), Path(temporary, "model.onnx")
        for name in arguments.networks:
            onnx.save(network(name), model)
            before = _kernels(tree, model, output / name / "before")
            after = _kernels(_ROOT, model, output / name / "after")
            counts = f"{len(before & after)} the same, {len(before - after)} gone"
            print(f"{name}: {counts}, {len(after - before)} new", flush=True)
            changed += len(before ^ after)
    print(f"The sources are in {output}")
    return int(changed > 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--record"]:
        _compile(*map(Path, sys.argv[2:]))
    else:
        sys.exit(main())
