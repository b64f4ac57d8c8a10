"""How throughput grows with workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layoutc.atomic import replacing
from layoutc.data.transform import Array
from layoutc.optional import needing


@dataclass(frozen=True)
class Scaling:
    """Measured throughput: items a second, by the number of workers, which starts at 1."""

    rates: Mapping[int, float]

    def speed_up(self, workers: int) -> float:
        return self.rates[workers] / self.rates[1]

    def efficiency(self, workers: int) -> float:
        return self.speed_up(workers) / workers

    @property
    def parallel_fraction(self) -> float | None:
        """Amdahl's, by least squares on throughput with the one worker's rate fixed."""
        if len(self.rates) < 2:
            return None
        fractions = np.linspace(0, 1, 10_001)
        errors = sum((self._amdahl(fractions, n) - rate) ** 2 for n, rate in self.rates.items())
        return round(float(fractions[np.argmin(errors)]), 4)

    def plot(self, path: Path, workers: str) -> None:
        figure = needing("matplotlib.figure", "--plot").Figure((6, 4), layout="constrained")
        axes, counts = figure.subplots(), np.linspace(1, max(self.rates))
        axes.plot(counts, self.rates[1] * counts, ":", color="gray", label="Linear")
        if (fraction := self.parallel_fraction) is not None:
            axes.plot(
                counts, self._amdahl(fraction, counts), label=f"Amdahl, {fraction:.1%} parallel"
            )
        axes.plot(list(self.rates), list(self.rates.values()), "ko", label="Measured")
        axes.set(xlabel=workers, ylabel="Samples a second", xticks=list(self.rates), ylim=(0, None))
        axes.legend(frameon=False)
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower())

    def _amdahl(self, fraction: Array | float, workers: Array | int) -> Array:
        return np.asarray(self.rates[1] / (1 - fraction + fraction / workers))
