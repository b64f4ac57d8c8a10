"""layoutc beside other engines: `python -m bench.compare [NETWORK]...`.

Each network's figures are kept in build/compare, and docs/performance.md is written from them all.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx

import layoutc
from bench import report
from bench.ablation import ablated
from bench.networks import NAMES, network
from bench.peers import PEERS, Arrays, OnnxRuntime
from bench.side_by_side import Engine, median_times
from bench.tolerance import TOLERANCE, relative_error
from layoutc.codegen.cpu.roofline import measure_roofline
from layoutc.runtime.manifest import read_manifest
from layoutc.runtime.timing import sample_inputs

CASES: dict[str, tuple[str, int]] = {name: (name, 1) for name in NAMES} | {
    f"{x}×16": (x, 16) for x in ("ResNet-18", "ResNet-50")
}
RESULTS = Path(__file__).parents[1] / "build" / "compare"

# A child's peak starts at its parent's size, so a small process stands between.
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command_cost(*arguments: str | Path) -> tuple[float, float]:
    """The seconds and peak megabytes of one of layoutc's commands."""
    started, command = time.perf_counter(), [sys.executable, "-m", "layoutc", *map(str, arguments)]
    kilobytes = subprocess.check_output([sys.executable, "-c", _REPORT_PEAK, *command])
    return time.perf_counter() - started, int(kilobytes) / 1e3


def error_of(engine: Engine, inputs: Arrays, expected: Arrays) -> float:
    pairs = zip(engine.run(inputs).values(), expected.values(), strict=True)
    return max(relative_error(actual.reshape(wanted.shape), wanted) for actual, wanted in pairs)


def peers(model: Path, threads: int) -> dict[str, Engine]:
    engines: dict[str, Engine] = {}
    for name, engine in PEERS.items():
        try:
            engines[name] = engine(model, threads)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{name} does not load {model.name}: {error}", file=sys.stderr)
    return engines


def race(model: Path, libraries: dict[str, Path], threads: int) -> dict[str, Any]:
    ours = {name: layoutc.load(path, threads=threads) for name, path in libraries.items()}
    engines, inputs = ours | peers(model, threads), sample_inputs(ours["tuned"])
    expected = OnnxRuntime(model).run(inputs)
    errors = {name: error_of(engine, inputs, expected) for name, engine in engines.items()}
    if wrong := [name for name in ours if not errors[name] <= TOLERANCE]:
        sys.exit(f"{model.name} gives wrong results: {wrong}")
    limits, kernels = (
        measure_roofline(threads),
        read_manifest(libraries["tuned"]).entries[0].kernels,
    )
    multiplying = sum(kernel.flops for kernel in kernels) / limits.gflops
    reading = sum(kernel.weight_bytes for kernel in kernels) / limits.gigabytes
    return {
        "ms": median_times(engines, inputs, threads),
        "errors": errors,
        "limits": asdict(limits),
        "floor": max(multiplying, reading) / 1e6,
    }


def measure(folder: Path, name: str, batch: int) -> dict[str, Any]:
    model, libraries = folder / "model.onnx", {x: folder / f"{x}.so" for x in ("tuned", "untuned")}
    onnx.save(network(name, batch), model)
    os.environ["LAYOUTC_CACHE"] = str(folder)  # empty, as for a first compile
    seconds, megabytes = command_cost("compile", model, "-o", libraries["untuned"])
    tuning, _ = command_cost("compile", model, "-o", libraries["tuned"], "--tune")
    variants = ablated(model) if batch == 1 else {}
    return {
        "batch": batch,
        "compile": [seconds, megabytes, tuning],
        "library": libraries["tuned"].stat().st_size / 1e6,
        "running": command_cost("bench", libraries["tuned"], "--seconds", "0")[1],
        "1": race(model, libraries | variants, threads=1),
        "2": race(model, libraries, threads=2),
    }


def main(cases: list[str]) -> None:
    if unknown := set(cases) - set(CASES):
        sys.exit(f"there is no {min(unknown)}. The networks are {', '.join(CASES)}.")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            result = measure(Path(folder), *CASES[case])
        (RESULTS / f"{case}.json").write_text(json.dumps(result, indent=1))
        print(case, *(report.summary(result[n]) for n in "12"), sep="\n  ", flush=True)
    paths = {case: RESULTS / f"{case}.json" for case in CASES}
    if all(path.exists() for path in paths.values()):
        report.write({case: json.loads(path.read_text()) for case, path in paths.items()})


if __name__ == "__main__":
    main(sys.argv[1:])
