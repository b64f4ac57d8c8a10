"""What the process of a case does with the GPU. It needs NumPy and cffi, and a peer needs PyTorch.

Each function first yields once it is ready, and only then takes the GPU, which cases use in turn.
"""

import importlib.util
import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import layoutc
from bench.gpu.cases import HOPPER, Case, Outcome, Skipped
from bench.gpu.weightless import with_weights
from bench.tolerance import TOLERANCES, relative_error
from layoutc.runtime.gpu import CudaDevice
from layoutc.runtime.gpu_timing import TimedModel, stopwatch
from layoutc.runtime.profiler import GpuProfiler

_SECONDS = 0.7  # for each time, with its warm-up
_REPEATS = 3  # a run-time size is launched, then recorded, then replayed
_PROFILES = 5


@dataclass(frozen=True)
class Machine:
    """Where cases run. On the stand-in, peers run on the CPU, and no figure is a time."""

    device: int
    is_standin: bool

    @property
    def effort(self) -> dict[str, Any]:
        return {"seconds": 0, "fewest": 1} if self.is_standin else {"seconds": _SECONDS}


def measure(case: Case, folder: Path, machine: Machine) -> Iterator[Outcome]:
    if case.target == HOPPER and CudaDevice(machine.device).capability != 90:
        raise Skipped("the GPU is not a Hopper")
    if case.is_check:
        return _check(case, folder, machine)
    return (_peer if case.is_peer else _network)(case, folder, machine)


def require_peer(case: Case, machine: Machine) -> None:
    for module in ["torch", *["tensorrt", "onnx"] * (case.kind == "TensorRT")]:
        if not importlib.util.find_spec(module):
            raise Skipped(f"{module} is not installed")
    if case.kind == "TensorRT" and machine.is_standin:
        raise Skipped("TensorRT needs a real GPU")


def _check(case: Case, folder: Path, machine: Machine) -> Iterator[Outcome]:
    """Every run must be right, and must repeat bit for bit."""
    model = layoutc.load(case.file(folder, ".so"), device=machine.device)
    arrays = dict(np.load(case.file(folder, ".npz")))
    tolerance = float(arrays.pop("tolerance"))
    runs: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for key, array in arrays.items():
        run, _, name = key.partition(" ")
        runs[run][name] = array
    yield {}

    first: dict[tuple[str, str], NDArray[Any]] = {}
    errors, wrong = [], set()
    for run in [*runs] * _REPEATS:
        results = model.run({name: runs[run][f"input {name}"] for name in model.inputs})
        for name, actual in results.items():
            expected = runs[run][f"output {name}"]
            errors.append(relative_error(actual, expected))
            if not errors[-1] <= (tolerance if expected.dtype.kind == "f" else 0):
                wrong.add(name)
            elif first.setdefault((run, name), actual).tobytes() != actual.tobytes():
                wrong.add(f"{name}, which does not repeat")
    yield {"error": float(np.max(errors)), "wrong": sorted(wrong)}


def _network(case: Case, folder: Path, machine: Machine) -> Iterator[Outcome]:
    network = case.network()
    x, expected = case.samples(network, folder)
    estimates = json.loads(case.file(folder, ".costs.json").read_text())
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        library = with_weights(case.file(folder, ".so"), network, Path(scratch, "model.so"))
        model, profiler = TimedModel(library, machine.device), GpuProfiler(library, machine.device)
    yield {}

    error = relative_error(model.run({"x": x})["logits"], expected)
    is_right = error <= TOLERANCES[case.precision]
    yield {"error": error, "wrong": [] if is_right else ["logits"]}
    if not is_right:
        return
    yield {"ms": statistics.median(model.times({"x": x}, **machine.effort))}
    rounds = range(1 if machine.is_standin else _PROFILES)
    times = np.median([profiler.milliseconds(0, {"x": x}) for _ in rounds], axis=0)
    layers = zip(profiler.entries[0].kernels, times.tolist(), estimates, strict=True)
    yield {"layers": [asdict(x) | {"ms": ms, "estimated_cycles": cost} for x, ms, cost in layers]}


def _peer(case: Case, folder: Path, machine: Machine) -> Iterator[Outcome]:
    """Timed as the library is: between arrays on the GPU, as one graph, by the same stopwatch."""
    import torch

    from bench.gpu import torch_peer

    network = case.network()
    x, expected = case.samples(network, folder)
    if case.kind == "TensorRT":
        from bench.gpu import networks, tensorrt_peer

        dtype = {"fp16": "float16", "bf16": "bfloat16"}.get(case.precision, "float32")
        model = networks.as_onnx(network, case.batch, np.dtype(dtype))
    yield {}

    place = "cpu" if machine.is_standin else "cuda"
    if not machine.is_standin:
        if not torch.cuda.is_available():
            raise Skipped(f"PyTorch {torch.__version__} cannot use this GPU")
        torch.cuda.set_device(machine.device)
    given = torch.from_numpy(x).to(place)

    def timed(function: torch_peer.Function) -> Outcome:
        replay, logits = torch_peer.replayable(function, given)
        with stopwatch(machine.device) as watch:
            times = watch.times(replay, **machine.effort)
        error = relative_error(logits.cpu().numpy(), expected)
        return {"ms": statistics.median(times), "error": error}

    if case.kind == "TensorRT":
        outcome = timed(tensorrt_peer.Engine(model, allows_tf32=case.precision != "fp32"))
        yield outcome | {"version": f"TensorRT {tensorrt_peer.VERSION}"}
        return

    outcomes: dict[torch_peer.Variant, Outcome] = {}

    def time(variant: torch_peer.Variant) -> float:
        outcomes[variant] = timed(torch_peer.as_function(network, place, case.precision, variant))
        return float(outcomes[variant]["ms"])

    torch_peer.configure(case.precision)
    version = f"PyTorch {torch.__version__} with cuDNN {torch.backends.cudnn.version()}"
    for best in torch_peer.race(network, time):
        yield outcomes[best] | {"variant": str(best), "version": version}
