"""This tree's speed against other git revisions: `python -m bench.regression REVISION...`.

Each figure is this tree's time over the revision's, for the ten networks on the CPU, untuned.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

import layoutc
from bench import report
from bench.networks import NAMES, network
from bench.revisions import ROOT, check_out, run_python
from bench.side_by_side import median_times

_HERE = "this tree"
_COMPILES = 2  # the faster counts, since other programs only ever slow one down
_THREADS = 1, 2


def _measure(name: str, trees: Mapping[str, Path], folder: Path) -> list[dict[str, float]]:
    """Each tree's time to compile, and then to run on each count of threads."""
    onnx.save(network(name), model := folder / "model.onnx")
    libraries = {label: folder / f"model{at}.so" for at, label in enumerate(trees)}
    seconds = dict.fromkeys(trees, float("inf"))
    for _ in range(_COMPILES):
        for label, tree in trees.items():
            started = time.perf_counter()
            run_python(tree, "-m", "layoutc", "compile", model, "-o", libraries[label])
            seconds[label] = min(seconds[label], time.perf_counter() - started)

    random, figures = np.random.default_rng(0), [seconds]
    for threads in _THREADS:
        engines = {label: layoutc.load(x, threads=threads) for label, x in libraries.items()}
        inputs = {k: random.random(x.shape, np.float32) for k, x in engines[_HERE].inputs.items()}
        figures.append(median_times(engines, inputs, threads))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revisions", nargs="+")
    parser.add_argument("--networks", nargs="+", choices=NAMES, default=NAMES)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        trees = {x: check_out(x, folder) for x in arguments.revisions} | {_HERE: ROOT}
        figures = {name: _measure(name, trees, folder) for name in arguments.networks}
    for revision in arguments.revisions:
        ratios = {name: [x[_HERE] / x[revision] for x in own] for name, own in figures.items()}
        columns = zip(*ratios.values(), strict=True)
        ratios["Geometric mean"] = [statistics.geometric_mean(column) for column in columns]
        titles = [f"Over {revision}", "Compiling", *(f"Running on {n}" for n in _THREADS)]
        rows = [[name, *(f"{ratio:.3f}" for ratio in own)] for name, own in ratios.items()]
        print(report.table(titles, rows), end="\n\n")


if __name__ == "__main__":
    main()
