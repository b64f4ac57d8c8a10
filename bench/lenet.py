"""Caffe's LeNet on Fashion-MNIST, on one rank and several: `python -m bench.lenet CORPUS`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench import report
from layoutc.data.scaling import Scaling

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
MPIEXEC = Path(sys.executable).with_name("mpiexec")
_RUNS = (
    (1, None),
    (2, "allreduce"),
    (2, "bmuf"),
    (4, "bmuf"),
    (2, "bmuf --nesterov"),
    (4, "bmuf --nesterov"),
)


def prepare(corpus: Path, folder: Path) -> None:
    own = shutil.copytree(corpus / "caffe/bvlc_mnist", folder / "examples/mnist")
    own.chmod(0o755)
    script = Path(__file__).parents[1] / "examples/fashion_mnist.py"
    subprocess.run([sys.executable, script, FASHION_MNIST, own], check=True, stdout=sys.stderr)


def trained(folder: Path, ranks: int, sync: str | None) -> Any:
    """On one thread a rank."""
    command = [sys.executable, "-m", "layoutc", "train", "examples/mnist/lenet_solver.prototxt"]
    command += ["--target=cpu", "--threads=1", "--json"]
    if sync:
        command = [str(MPIEXEC), "-n", str(ranks), *command, "--sync", *sync.split()]
    return json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)


def main(corpus: Path) -> None:
    rows, rates = [], {}
    with tempfile.TemporaryDirectory() as folder:
        prepare(corpus, Path(folder))
        for ranks, sync in _RUNS:
            outcome = trained(Path(folder), ranks, sync)
            rate, accuracy = outcome["samples_per_second"], outcome["tests"][0]["accuracy"]
            talking = f"{outcome['communication']:.0%}" if sync else ""
            rows.append(
                [
                    str(ranks),
                    f"`{sync}`" if sync else "",
                    f"{accuracy:.2%}",
                    f"{rate:,.0f}",
                    talking,
                ]
            )
            print(*rows[-1], flush=True)
            if sync in (None, "bmuf") and ranks <= len(os.sched_getaffinity(0)):
                rates[ranks] = rate
    titles = "Ranks", "`--sync`", "Accuracy", "Samples a second", "Talking or waiting"
    fraction = Scaling(rates).parallel_fraction
    fit = f"Amdahl's parallel fraction for `bmuf`, up to {max(rates)} ranks, is {fraction:.2f}."
    report.replace_section("lenet", f"{report.table(titles, rows)}\n{fit}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
