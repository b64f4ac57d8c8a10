import json
import os
import statistics
from pathlib import Path
from typing import Annotated

import typer

from layoutc.cli.options import AsJson, Device, Library, Threads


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
    as_json: AsJson = False,
) -> None:
    """Time a compiled library on seeded inputs."""
    from layoutc.runtime import load
    from layoutc.runtime.timing import sample_inputs, time_runs

    threads = threads or len(os.sched_getaffinity(0))
    if scaling or plot:
        from layoutc.cli.scaling import show_scaling

        show_scaling(library, threads, batch, seconds, plot, as_json)
        return
    if profile:
        from layoutc.cli.profile import show_profile

        show_profile(library, threads, batch, seconds, as_json)
        return
    model = load(library, threads=threads, device=device)
    inputs = sample_inputs(model, batch)
    times = time_runs(lambda: model.run(inputs), seconds)
    median, fastest = statistics.median(times), min(times)
    if as_json:
        result = {"threads": threads, "runs": len(times), "median_ms": median, "min_ms": fastest}
        print(json.dumps(result))
    else:
        runs = f"{len(times)} runs on {threads} thread{'s' * (threads > 1)}"
        print(f"median {median:.3f} ms, fastest {fastest:.3f} ms ({runs})")
