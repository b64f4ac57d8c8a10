"""The oldest versions that pyproject.toml allows."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCES = "layoutc", "codegen", "passes", "runtime"
COMMANDS = "compile", "run", "verify", "explain", "bench", "train"
TOOLS = "huggingface_hub matplotlib onnxruntime opencv-python-headless<5 pytest-timeout safetensors"

# Between them, these use every dependency.
TESTS = (
    "caffe/test_files.py",
    "data/test_batches.py",
    "data/test_preparing.py",
    "insight/test_explain.py",
    "library/test_library.py",
    "onnx/test_structure.py",
    "passes/test_selection.py",
    "releases",
    "train/test_interruptions.py",
    "tuning/test_tuning.py",
)


def lowest_versions():
    project = SETTINGS["project"]
    extras = (text for own in project["optional-dependencies"].values() for text in own)
    texts = *SETTINGS["build-system"]["requires"], *project["dependencies"], *extras
    return [
        f"{requirement.name}=={bound.version}"
        for requirement in map(Requirement, texts)
        for bound in requirement.specifier
        if bound.operator == ">="
    ]


@pytest.mark.sweep
@pytest.mark.timeout(3600)
def test_it_works_with_every_lower_bound(tmp_path):
    if SETTINGS["project"]["requires-python"] != ">={}.{}".format(*sys.version_info):
        pytest.skip("the oldest versions have wheels only for the oldest Python")
    source, programs = tmp_path / "source", tmp_path / "venv/bin"
    for name in (*SOURCES, "bench", "examples", "tests"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)

    def run(*command):
        subprocess.run(command, cwd=source, check=True)

    run(sys.executable, "-m", "venv", programs.parent)
    install = programs / "pip", "install", "--quiet", "--no-compile"
    run(*install, *lowest_versions(), "wheel")
    run(
        *install,
        "--no-build-isolation",
        *lowest_versions(),
        *TOOLS.split(),
        ".[cuda,data,hdf5,mpi]",
    )
    for command in COMMANDS:
        run(programs / "layoutc", command, "--help")
    run(programs / "pytest", "-q", "-k", "not demo", *(f"tests/{name}" for name in TESTS))
