import json
import os
import statistics
from pathlib import Path
from typing import Annotated

import typer

from layoutc.cli.options import (
    AsJson,
    Device,
    Inputs,
    Library,
    Sizes,
    Threads,
    by_name,
    sizes_by_name,
)
from layoutc.errors import UsageError


def bench(
    library: Library,
    threads: Threads = None,
    device: Device = 0,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep running.")] = 3,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each kernel, against this machine's limits.")
    ] = False,
    scaling: Annotated[
        bool, typer.Option("--scaling", help="Measure throughput over threads, or over GPUs.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw what --scaling measures.")
    ] = None,
    batch: Annotated[
        int | None,
        typer.Option(min=1, max=2**24, help="Samples in a run. By default, a plan's own."),
    ] = None,
    at: Sizes = None,
    input: Inputs = None,
    as_json: AsJson = False,
) -> None:
    """Time a compiled library on seeded inputs, or on those given."""
    from layoutc.cli.workload import Workload
    from layoutc.runtime import load
    from layoutc.runtime.manifest import read_manifest
    from layoutc.runtime.timing import time_runs

    threads = threads or len(os.sched_getaffinity(0))
    if scaling or plot:
        from layoutc.cli.scaling import show_scaling

        if at or input:
            raise UsageError(
                "--scaling runs seeded inputs of the usual size: drop --at and --input"
            )
        show_scaling(library, threads, batch, seconds, plot, as_json)
        return
    manifest = read_manifest(library)
    files = by_name("--input", input or (), list(manifest.entries[0].inputs))
    workload = Workload.of(manifest, batch, sizes_by_name("--at", at), files)
    if profile:
        from layoutc.cli.profile import show_profile

        show_profile(library, threads, workload, seconds, as_json)
        return
    model = load(library, threads=threads, device=device)
    times = time_runs(lambda: model.run(workload.inputs), seconds)
    median, fastest = statistics.median(times), min(times)
    if as_json:
        result = {"threads": threads, "runs": len(times), "median_ms": median, "min_ms": fastest}
        print(json.dumps(result | workload.record()))
    else:
        runs = f"{len(times)} runs on {threads} thread{'s' * (threads > 1)}"
        figures = f"median {median:.3f} ms, fastest {fastest:.3f} ms ({runs})"
        print(*workload.described(), figures, sep="\n")
