"""layoutc beside onnxruntime, as a Markdown table: `python -m bench.speed [NETWORK]...`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

import layoutc
from bench.light import NAMES, light_network
from bench.peers import OnnxRuntime
from bench.resnet18 import resnet18, trained_weights
from bench.side_by_side import median_times
from bench.tolerance import TOLERANCE, relative_error
from layoutc.runtime.timing import sample_inputs

THREADS = (1, 2)

# A child's peak starts at its parent's size, so a small process stands between.
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def compile_measured(model: Path, library: Path) -> tuple[float, float]:
    """The seconds and peak gigabytes of the whole command."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "layoutc", "compile", str(model), "-o", str(library)]
    kilobytes = subprocess.check_output([sys.executable, "-c", _REPORT_PEAK, *command])
    return time.perf_counter() - started, int(kilobytes) / 2**20


def row(name: str, folder: Path) -> list[str]:
    model, library = folder / f"{name}.onnx", folder / f"{name}.so"
    seconds, gigabytes = compile_measured(model, library)
    cells = [name]
    for threads in THREADS:
        ours, peer = layoutc.load(library, threads=threads), OnnxRuntime(model, threads)
        inputs = sample_inputs(ours)
        actual, expected = ours.run(inputs), peer.run(inputs)
        if not all(relative_error(actual[x], expected[x]) <= TOLERANCE for x in expected):
            sys.exit(f"{name} gives wrong results")
        times = median_times({"ours": ours, "peer": peer}, inputs)
        ratio = times["peer"] / times["ours"]
        cells.append(f"{times['ours']:.1f} / {times['peer']:.1f} = **{ratio:.2f}×**")
    return [*cells, f"{seconds:.0f} s, {gigabytes:.1f} GB"]


def main(names: list[str]) -> None:
    titles = ["Network", *(f"{n} thread{'s' * (n > 1)}" for n in THREADS), "Compile"]
    print("|", " | ".join(titles), "|\n|" + " --- |" * len(titles))
    for name in names or ["resnet18", *NAMES]:
        with tempfile.TemporaryDirectory() as folder:
            network = resnet18(trained_weights()) if name == "resnet18" else light_network(name)
            onnx.save(network, Path(folder, f"{name}.onnx"))
            del network
            print("|", " | ".join(row(name, Path(folder))), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
