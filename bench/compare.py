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

import numpy as np
import onnx

import layoutc
from bench import report
from bench.networks import NAMES, RECENT, case
from bench.peers import PEERS, Arrays, OnnxRuntime, can_run
from bench.revisions import check_out, run_python
from bench.side_by_side import Engine, median_times
from bench.tolerance import TOLERANCE, relative_error
from layoutc.codegen.cpu.roofline import measure_roofline
from layoutc.runtime.manifest import read_manifest
from layoutc.runtime.timing import sample_inputs

CASES = *NAMES, *RECENT, "ResNet-18×16", "ResNet-50×16"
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


def race(model: Path, ours: dict[str, Path], peers: list[str], threads: int) -> dict[str, Any]:
    loaded = {name: layoutc.load(path, threads=threads) for name, path in ours.items()}
    engines = loaded | {name: PEERS[name](model, threads) for name in peers}
    inputs = inputs_for(loaded["layoutc"])
    expected = OnnxRuntime(model).run(inputs)
    errors = {name: error_of(engine, inputs, expected) for name, engine in engines.items()}
    if wrong := [name for name in ours if not errors[name] <= TOLERANCE]:
        sys.exit(f"{model.name} gives wrong results: {wrong}")
    limits, kernels = measure_roofline(threads), read_manifest(ours["layoutc"]).entries[0].kernels
    multiplying = sum(kernel.flops for kernel in kernels) / limits.gflops
    reading = sum(kernel.weight_bytes for kernel in kernels) / limits.gigabytes
    return {
        "ms": median_times(engines, inputs, threads),
        "errors": errors,
        "limits": asdict(limits),
        "floor": max(multiplying, reading) / 1e6,
    }


def inputs_for(model: layoutc.Model) -> Arrays:
    inputs = sample_inputs(model)
    if (mask := inputs.get("attention_mask")) is not None:
        mask[:] = 1
        inputs["input_ids"] = np.random.default_rng(0).integers(1000, 30000, mask.shape)
    return inputs


def measure(folder: Path, name: str) -> dict[str, Any]:
    model, ours = folder / "model.onnx", {"layoutc": folder / "model.so"}
    onnx.save(case(name), model)
    os.environ["LAYOUTC_CACHE"] = str(folder)  # empty, as for a first compile
    seconds, megabytes = command_cost("compile", model, "-o", ours["layoutc"])
    if name in NAMES:
        ours[report.RELEASE] = folder / "release.so"
        tree = check_out(report.RELEASE, folder)
        run_python(tree, "-m", "layoutc", "compile", model, "-o", ours[report.RELEASE])
    inputs = inputs_for(layoutc.load(ours["layoutc"]))
    peers = [peer for peer in PEERS if can_run(peer, model, inputs)]
    return {
        "compile": [seconds, megabytes],
        "library": ours["layoutc"].stat().st_size / 1e6,
        "running": command_cost("bench", ours["layoutc"], "--seconds", "0")[1],
        "1": race(model, ours, peers, threads=1),
        "2": race(model, ours, peers, threads=2),
    }


def main(cases: list[str]) -> None:
    if unknown := set(cases) - set(CASES):
        sys.exit(f"there is no {min(unknown)}. The networks are {'; '.join(CASES)}.")
    RESULTS.mkdir(parents=True, exist_ok=True)
    paths = {name: RESULTS / f"{name.replace('/', '-')}.json" for name in CASES}
    for name in cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            result = measure(Path(folder), name)
        paths[name].write_text(json.dumps(result, indent=1))
        print(name, *(report.summary(result[n]) for n in "12"), sep="\n  ", flush=True)
    if all(path.exists() for path in paths.values()):
        report.write({name: json.loads(path.read_text()) for name, path in paths.items()})


if __name__ == "__main__":
    main(sys.argv[1:])
