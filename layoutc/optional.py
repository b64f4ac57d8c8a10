"""Packages that only some features need."""

from importlib import import_module
from typing import Any

from layoutc.errors import BuildError

# Hints name these, and never an extra of ours: `layoutc` on the public index is not this project.
_PACKAGES = {
    "PIL": "pillow",
    "h5py": "h5py",
    "lmdb": "lmdb",
    "matplotlib": "matplotlib",
    "mpi4py": "mpi4py mpich",
}


def needing(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise BuildError(
            f"{purpose} needs {package}. Run `pip install {_PACKAGES[package]}`."
        ) from None
