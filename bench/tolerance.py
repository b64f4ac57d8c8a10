"""When a result is right."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.ir.types import TOLERANCES

__all__ = ["TOLERANCE", "TOLERANCES", "relative_error"]

TOLERANCE = TOLERANCES["fp32"]


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, over the largest magnitude that is expected."""
    difference = np.abs(actual.astype(np.float64) - expected.astype(np.float64)).max(initial=0)
    return float(difference / (np.abs(expected.astype(np.float64)).max(initial=0) or 1))
