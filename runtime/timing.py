"""Timing a model's runs."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutc.runtime.model import Model
from layoutc.runtime.tensors import Tensor


def sample_inputs(model: Model, batch: int | None = None) -> dict[str, NDArray[Any]]:
    return seeded(model._signature.at_batch(batch).inputs if batch else model.inputs)


def seeded(tensors: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    """Floats from 0 to 1. Integers come out as zeros, which are valid as indices."""
    random = np.random.default_rng(0)
    return {name: np.asarray(random.random(x.shape), x.dtype) for name, x in tensors.items()}


def time_runs(
    run: Callable[[], object], seconds: float, warm_up: int = 2, fewest: int = 5
) -> list[float]:
    """The milliseconds of each run, repeated for about so many seconds."""
    for _ in range(warm_up):
        run()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < fewest:
        run()
        times.append((time.perf_counter() - start) * 1e3)
    return times
