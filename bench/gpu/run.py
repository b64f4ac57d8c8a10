"""In the unpacked archive, on a machine with a GPU: `python -m bench.gpu.run`.

It needs NumPy and cffi, and PyTorch unless it is given --check-only.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import layoutc
from bench.gpu.networks import NETWORKS
from bench.gpu.weightless import with_weights
from bench.tolerance import TOLERANCES, relative_error
from layoutc.ir import Array, Graph, interpret
from layoutc.runtime.timing import time_runs

_ROOT = Path(__file__).parents[2]
_ROUNDS = 7


def kernels_are_right(library: Path) -> bool:
    model, arrays = layoutc.load(library), np.load(library.with_suffix(".npz"))
    results = model.run({name: arrays[name] for name in model.inputs})
    errors = {name: relative_error(result, arrays[name]) for name, result in results.items()}
    tolerance = TOLERANCES[library.stem.partition("-")[2]]
    wrong = [name for name, error in errors.items() if not error <= tolerance]
    print(
        f"{library.stem}: {max(errors.values()):.1e}", f"WRONG: {wrong}" * bool(wrong), flush=True
    )
    return not wrong


def network_is_right(library: Path, is_timed: bool) -> bool:
    """The first and the last sample are held against the float64 interpreter."""
    name, batch, precision = library.stem.split("-")
    graph = NETWORKS[name](int(batch))
    x = np.random.default_rng(1).standard_normal(graph.inputs["x"].shape, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        model = layoutc.load(with_weights(library, graph, Path(folder, "model.so")))
    logits, single = model.run({"x": x})["logits"], NETWORKS[name](1)
    error = max(
        relative_error(logits[at], interpret(single, {"x": x[at : at + 1]})["logits"][0])
        for at in {0, len(x) - 1}
    )
    is_right = error <= TOLERANCES[precision]
    times = timed(model, graph, x, logits, precision) if is_timed and is_right else ""
    print(f"{library.stem}: {error:.1e}", times if is_right else "WRONG", flush=True)
    return is_right


def timed(model: layoutc.Model, graph: Graph, x: Array, logits: Array, precision: str) -> str:
    """Both start from an array on the GPU, replay a CUDA graph, and wait for each run."""
    import torch

    from bench.gpu.torch_peer import as_function

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    given, result = torch.from_numpy(x).cuda(), torch.from_numpy(logits).cuda()

    def captured(function: Callable[[Any], Any]) -> Callable[[], object]:
        for _ in range(3):  # cuDNN tries its algorithms in the first
            error = relative_error(function(given).cpu().numpy(), logits)
        assert error <= 2 * TOLERANCES[precision], "PyTorch computes something else"
        with torch.cuda.graph(recording := torch.cuda.CUDAGraph()):
            function(given)
        return lambda: (function, recording.replay(), torch.cuda.synchronize())  # keeps weights

    peers = (as_function(graph, "cuda", precision == "fp16", last) for last in (False, True))
    engines = [lambda: model.run({"x": given}, outputs={"logits": result}), *map(captured, peers)]
    rounds = [[statistics.median(time_runs(run, 0.1)) for run in engines] for _ in range(_ROUNDS)]
    ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
    return f"layoutc {ours:.3f} ms, PyTorch {min(theirs):.3f} ms: {min(theirs) / ours:.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="such as 'resnet*-fp16'")
    parser.add_argument("--check-only", action="store_true")
    options = parser.parse_args()
    kernels, networks = (
        sorted(_ROOT.glob(f"{x}/{options.pattern}.so")) for x in ("kernels", "networks")
    )
    if not kernels and not networks:
        sys.exit(f"no library in {_ROOT} matches. Run this in the archive of bench.gpu.pack.")
    right = [*map(kernels_are_right, kernels)]
    right += [network_is_right(library, not options.check_only) for library in networks]
    print(f"{sum(right)} of {len(right)} are right")
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
