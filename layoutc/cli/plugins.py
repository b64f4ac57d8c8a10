"""What `--pass` names: something in a file, or an entry point of an installed package."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from layoutc.errors import UsageError
from layoutc.frontends.onnx.custom import REGISTERED
from layoutc.passes import STANDARD, Pipeline
from layoutc.passes.standard import FIRST_FUSION

_GROUP = "layoutc.passes"


def pipeline_with(references: Sequence[str]) -> Pipeline:
    """A pipeline stands in for the standard one, and passes go in before the first fusion.

    A converter has registered itself by the time that it is found.
    """
    found = [x for x in map(_found, references) if x not in REGISTERED]
    pipeline, *others = [x for x in found if isinstance(x, Pipeline)] or [STANDARD]
    if others:
        raise UsageError("--pass names two pipelines. Make one from the other, and name that.")
    steps = [x for x in found if not isinstance(x, Pipeline)]
    if FIRST_FUSION in pipeline.names:
        return pipeline.before(FIRST_FUSION, *steps)
    return pipeline.then(*steps)


def _found(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file:
        installed = entry_points(group=_GROUP)
        if name not in installed.names:
            known = ", ".join(sorted(installed.names)) or "none"
            raise UsageError(
                f"--pass takes FILE.py:NAME or an installed pass ({known}), not {reference!r}"
            )
        return installed[name].load()
    module = _imported(Path(file))
    if not hasattr(module, name):
        raise UsageError(f"{file} defines no {name!r}")
    return getattr(module, name)


def _imported(path: Path) -> ModuleType:
    key = f"layoutc_pass:{path.resolve()}"
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        if not (path.is_file() and spec and spec.loader):
            raise UsageError(f"{path} is not a Python file. Check the path.")
        sys.modules[key] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[key])
    return sys.modules[key]
