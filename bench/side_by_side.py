"""Timing engines in short turns, so that a machine's changing speed touches all alike."""

import statistics
import time
from collections.abc import Mapping
from functools import partial
from typing import Protocol

import numpy as np

from bench.peers import Arrays
from layoutc.runtime.timing import time_runs

_FEWEST_ROUNDS, _SECONDS_PER_ENGINE, _SECONDS_PER_TURN = 7, 1.6, 0.03
_PAUSE = 0.06  # an engine's threads spin for a while after its last run
_WARMS_UP_BELOW = 400  # milliseconds; a longer run does not notice what the last engine left


class Engine(Protocol):
    def run(self, inputs: Arrays) -> Arrays: ...


def median_times(
    engines: Mapping[str, Engine], inputs: Arrays, threads: int = 1
) -> dict[str, float]:
    """Each engine's median milliseconds, with every round scaled to the speed of the median one."""
    runs = [partial(engine.run, inputs) for engine in engines.values()]
    warm_up = int(min(min(time_runs(run, 0, 0, 1)) for run in runs) < _WARMS_UP_BELOW)

    def turn(run: partial[Arrays]) -> float:
        time.sleep(_PAUSE * (threads > 1))
        return statistics.median(time_runs(run, _SECONDS_PER_TURN, warm_up, fewest=1))

    rounds: list[list[float]] = []
    deadline = time.perf_counter() + _SECONDS_PER_ENGINE * threads * len(runs)
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append(list(map(turn, runs)))
    pace = np.exp(np.log(rounds).mean(axis=1, keepdims=True))
    times = np.median(np.array(rounds) / pace, axis=0) * np.median(pace)
    return dict(zip(engines, times.tolist(), strict=True))
