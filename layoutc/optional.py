"""Packages that only some features need."""

from importlib import import_module
from typing import Any

from layoutc.errors import BuildError


def needing(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise BuildError(
            f"{purpose} needs {package}. Run `pip install 'layoutc[{extra}]'`."
        ) from None
