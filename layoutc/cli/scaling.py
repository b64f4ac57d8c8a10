"""`layoutc bench --scaling`: throughput over threads, or over GPUs."""

import itertools
import json
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.table import Table

from layoutc.data.devices import CPU, Libraries
from layoutc.data.scaling import Scaling
from layoutc.data.split import Split
from layoutc.errors import UsageError
from layoutc.runtime.gpu import gpu_count

_FEWEST_ROUNDS, _TURN_SECONDS, _BAR = 3, 0.1, 30
_PAUSE = 0.005  # until the last team of threads stops spinning


def show_scaling(
    library: Path, threads: int, batch: int | None, seconds: float, plot: Path | None, as_json: bool
) -> None:
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot writes .png, .svg or .pdf, not {plot}")
    libraries = Libraries.of([library])
    if libraries.manifest.is_placed:
        raise UsageError(
            "--scaling varies the devices, and this library's layers are placed on theirs"
        )
    unit = "GPUs" if libraries.manifest.is_cuda else "Threads"
    scaling = _measured(libraries, threads, batch or libraries.manifest.entries[-1].batch, seconds)
    rows = [
        {"workers": n, "per_second": rate}
        | {"speed_up": scaling.speed_up(n), "efficiency": scaling.efficiency(n)}
        for n, rate in scaling.rates.items()
    ]
    fraction = scaling.parallel_fraction
    if as_json:
        print(json.dumps({"over": unit.lower(), "points": rows, "parallel_fraction": fraction}))
    else:
        table = Table(unit, "Samples/s", "Speed-up", "Efficiency", "", box=None, pad_edge=False)
        for n, rate in scaling.rates.items():
            figures = f"{rate:,.1f}", f"{scaling.speed_up(n):.2f}", f"{scaling.efficiency(n):.0%}"
            table.add_row(str(n), *figures, "#" * round(_BAR * rate / max(scaling.rates.values())))
        Console().print(table)
        fit = "takes two or more workers to fit" if fraction is None else f"is {fraction:.3f}"
        print(f"Amdahl's parallel fraction {fit}.")
    if plot:
        scaling.plot(plot, unit)


def _measured(libraries: Libraries, threads: int, batch: int, seconds: float) -> Scaling:
    """Teams take turns, so that a machine's changing speed touches all alike."""
    is_cuda = libraries.manifest.is_cuda
    most = max(gpu_count(), 1) if is_cuda else threads
    counts = sorted({1, most, *range(2, most, 2 * (1 + most // 16))})
    with ExitStack() as stack:
        teams = {}
        for count in counts:
            shares = {f"cuda:{gpu}": 1.0 for gpu in range(count)} if is_cuda else {CPU: 1.0}
            teams[count] = stack.enter_context(Split(libraries, shares, None if is_cuda else count))
        rounds: list[list[float]] = []
        deadline = time.perf_counter() + seconds
        while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
            rounds.append([_rate(team, batch * len(team.shares)) for team in teams.values()])
    return Scaling(
        dict(zip(counts, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    )


def _rate(team: Split, samples: int) -> float:
    inputs = team.sample_inputs(samples)
    time.sleep(_PAUSE)
    started = time.perf_counter()
    turn = itertools.takewhile(
        lambda at: not at or time.perf_counter() < started + _TURN_SECONDS, itertools.count()
    )
    return sum(samples for _ in team.map(inputs for _ in turn)) / (time.perf_counter() - started)
