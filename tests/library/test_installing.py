"""The package as users get it, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.networks.small import twin
from tests.support import cli

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    done = cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "explain" in done.stdout
    assert not any(f"| {name}\n" in done.stderr for name in ("numpy", "onnx", "tvm"))


@pytest.mark.sweep
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_compiles_outside_the_checkout(tmp_path, source):
    def run(*command):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    run(sys.executable, "-m", "venv", "venv")
    package, tools = f"git+{ROOT.as_uri()}", tmp_path / "venv/bin"
    if source == "wheel":
        run(tools / "pip", "wheel", "--quiet", "--no-deps", package)
        (package,) = tmp_path.glob("*.whl")
    run(tools / "pip", "install", "--quiet", "--no-compile", package)
    onnx.save(twin(channels_last=False), tmp_path / "net.onnx")
    run(tools / "layoutc", "verify", "net.onnx")
    run(tools / "layoutc", "compile", "net.onnx")
    run(tools / "layoutc", "bench", "net.so", "--seconds", "0")
    assert list((tmp_path / "venv").rglob("layoutc/codegen/cuda/intrinsics.cuh"))
    assert list((tmp_path / "venv").rglob("layoutc/runtime/c/cuda/driver.c"))
