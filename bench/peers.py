"""Other engines, behind the interface of a loaded model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 2e-2}  # as a `relative_error`
TOLERANCE = TOLERANCES["fp32"]


class OnnxRuntime:
    """With its default settings, which include all graph optimisations."""

    def __init__(self, model: onnx.ModelProto | Path, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        source = model if isinstance(model, Path) else model.SerializeToString()
        self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, dict(inputs)), strict=True))


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, over the largest magnitude that is expected."""
    difference = np.abs(actual.astype(np.float64) - expected.astype(np.float64)).max()
    return float(difference / (np.abs(expected.astype(np.float64)).max() or 1))
