"""How far each plan's tasks could keep many cores busy: `python -m bench.tasks`.

Each step's time on one thread is shared evenly among its tasks. With t tasks, c cores need
ceil(t / c) turns. Barriers and memory are left out, so the figures are bounds and no forecast.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np

import layoutc
from bench import report
from bench.networks import case
from layoutc.codegen import Destination, target_named
from layoutc.compiler import Compiler
from layoutc.runtime.profiler import Profiler

_CASES = "ResNet-50", "VGG-19", "MobileNetV2", "YOLOX-nano", "all-MiniLM-L6-v2, 128", "ResNet-50×16"
_CORES = 2, 16, 64
_RUNS = 7


def row_of(name: str, library: Path) -> list[str]:
    compiler, destination = Compiler(target_named("cpu")), Destination.checked(library, "model")
    steps = compiler.build(layoutc.read(case(name)), destination).first.steps
    profiler, tasks = Profiler(library, threads=1), np.array([x.launch.tasks for x in steps])
    times = np.median([profiler.step_milliseconds() for _ in range(_RUNS)], axis=0)
    bounds = (times.sum() / (times * np.ceil(tasks / cores) / tasks).sum() for cores in _CORES)
    median = statistics.median_low(tasks.tolist())
    return [name, str(len(steps)), str(median), *(f"{x:.1f}×" for x in bounds)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row_of(name, Path(folder, "model.so")) for name in _CASES]
    titles = ["Network", "Steps", "Median tasks", *(f"{cores} cores" for cores in _CORES)]
    print(text := report.table(titles, rows))
    report.replace_section("tasks", text)


if __name__ == "__main__":
    main()
