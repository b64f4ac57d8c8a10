"""Compile all that `run` needs into one archive: `python -m bench.gpu.pack gpu.tar.gz`."""

import argparse
import itertools
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import layoutc
from bench.candidates import Trial, sampled
from bench.gpu.families import families
from bench.gpu.networks import NETWORKS
from bench.gpu.weightless import strip_weights
from bench.tolerance import TOLERANCES
from layoutc import passes
from layoutc.codegen import (
    Target,
    target_named,
)
from layoutc.compiler import Compiler
from layoutc.ir import Graph

_BENCH, _PACKAGE = Path(__file__).parents[1], Path(layoutc.__file__).parent
_RUNNER = "__init__ tolerance gpu/__init__ gpu/networks gpu/run gpu/torch_peer gpu/weightless"
_RUNTIME = "__init__.py errors.py ir ops runtime"


def write_network(graph: Graph, target: Target, library: Path) -> None:
    """The plan is made for folded weights, and applied to unfolded ones for the runner to fold."""
    own = [step for step in target.passes if step != passes.FoldConstants()]
    *_, (_, graph) = Compiler(target).stages(graph, passes.STANDARD.then(*own))
    folded = passes.FoldConstants()(graph)
    select = passes.Select(target.kernels)
    plan, _ = select.problem(folded).solve()
    running = [node for node in graph.nodes if any(x.constant is None for x in node.inputs)]
    selected = select.apply(graph, dict(zip(running, plan.values(), strict=True)))
    target.write_trial(passes.FoldConstants()(selected), library)
    strip_weights(library, selected)


def fill(folder: Path, options: argparse.Namespace) -> None:
    for name in ("kernels", "networks", "bench/gpu", "layoutc"):
        (folder / name).mkdir(parents=True)
    for name in _RUNNER.split():
        shutil.copy(_BENCH / f"{name}.py", folder / "bench" / f"{name}.py")
    for name in _RUNTIME.split():
        copy = shutil.copytree if (_PACKAGE / name).is_dir() else shutil.copy
        copy(_PACKAGE / name, folder / "layoutc" / name)

    for precision in options.precisions:
        target = target_named(options.target, precision)
        for name, op, operands in families(precision):
            trial, path = Trial.of(target, op, operands, sampled(2)), folder / "kernels"
            trial.write(target, path / f"{name}-{precision}.so")
            arrays = trial.inputs | {key: x.astype("f4") for key, x in trial.expected.items()}
            np.savez_compressed(path / f"{name}-{precision}.npz", allow_pickle=False, **arrays)
        for name, batch in itertools.product(options.networks, options.batches):
            print(f"{name} at batch {batch} in {precision}", flush=True)
            library = folder / "networks" / f"{name}-{batch}-{precision}.so"
            write_network(NETWORKS[name](batch), target, library)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--target", default="cuda", help="cuda:sm_90 has the costs of an H100")
    parser.add_argument("--networks", nargs="*", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), options)
        with tarfile.open(options.archive, "w:gz", compresslevel=6) as archive:
            archive.add(folder, "layoutc-gpu", filter=lambda x: None if "pycache" in x.name else x)
    print(f"Wrote {options.archive} ({options.archive.stat().st_size / 1e6:.1f} MB)")


if __name__ == "__main__":
    main()
