"""layoutc compiles neural networks to fast, self-contained shared libraries."""

from importlib import import_module
from typing import TYPE_CHECKING

from layoutc.errors import LayoutcError

if TYPE_CHECKING:
    from layoutc.api import compile
    from layoutc.data import Text, batches
    from layoutc.frontends import read
    from layoutc.runtime import Model, load
    from layoutc.train import Trainer

__version__ = "0.2.0"

__all__ = ["LayoutcError", "Model", "Text", "Trainer", "batches", "compile", "load", "read"]

# Imported on first use, so that running a library never loads TVM or onnx.
_HOMES = {
    "Text": "data",
    "Trainer": "train",
    "batches": "data",
    "compile": "api",
    "read": "frontends",
    "load": "runtime",
    "Model": "runtime",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'layoutc' has no attribute {name!r}")
    return getattr(import_module(f"layoutc.{_HOMES[name]}"), name)
