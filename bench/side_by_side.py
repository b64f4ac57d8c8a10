"""Timing engines in turns, so that a machine's changing speed touches all alike."""

import statistics
import time
from collections.abc import Mapping
from functools import partial
from typing import Protocol

from bench.peers import Arrays
from layoutc.runtime.timing import time_runs

_ROUNDS, _SECONDS_PER_TURN = 7, 0.25
_PAUSE = 0.1  # an engine's threads spin for a while after its last run


class Engine(Protocol):
    def run(self, inputs: Arrays) -> Arrays: ...


def median_times(engines: Mapping[str, Engine], inputs: Arrays) -> dict[str, float]:
    """Each engine's milliseconds: the median over rounds of the median within a round."""
    medians: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(_ROUNDS):
        for name, engine in engines.items():
            time.sleep(_PAUSE)
            times = time_runs(partial(engine.run, inputs), _SECONDS_PER_TURN, warm_up=1, fewest=1)
            medians[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in medians.items()}
