import json
import os
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from layoutc.cli.workload import Workload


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
    from layoutc.runtime.model import manifest_in_use

    threads = threads or len(os.sched_getaffinity(0))
    if scaling or plot:
        from layoutc.cli.scaling import show_scaling

        if at or input:
            raise UsageError(
                "--scaling runs seeded inputs of the usual size: drop --at and --input"
            )
        show_scaling(library, threads, batch, seconds, plot, as_json)
        return
    manifest = manifest_in_use(library)
    files = by_name("--input", input or (), list(manifest.entries[0].inputs))
    workload = Workload.of(manifest, batch, sizes_by_name("--at", at), files)
    if profile:
        from layoutc.cli.profile import cpu_profile, gpu_profile, show_profile

        if manifest.is_placed:
            raise UsageError("--profile times one device's kernels, and this library has several")
        if manifest.is_cuda:
            measured = gpu_profile(library, device, workload, seconds)
        else:
            measured = cpu_profile(library, threads, workload, seconds)
        show_profile(measured, workload, as_json)
        return
    if manifest.is_cuda:
        record, figures = _on_gpu(library, device, workload, seconds)
    else:
        record, figures = _on_cpu(library, threads, workload, seconds)
    if as_json:
        print(json.dumps({"threads": threads} | record | workload.record()))
    else:
        print(*workload.described(), figures, sep="\n")


def _on_cpu(
    library: Path, threads: int, workload: "Workload", seconds: float
) -> tuple[dict[str, object], str]:
    from layoutc.runtime import load
    from layoutc.runtime.timing import time_runs

    model = load(library, threads=threads)
    times = time_runs(lambda: model.run(workload.inputs), seconds)
    return _summary(times, f"runs on {threads} thread{'s' * (threads > 1)}")


def _on_gpu(
    library: Path, device: int, workload: "Workload", seconds: float
) -> tuple[dict[str, object], str]:
    """By the GPU's own clock, and then as a caller sees it whose arrays are on the host."""
    from layoutc.runtime.gpu import CudaDevice
    from layoutc.runtime.gpu_timing import TimedModel
    from layoutc.runtime.timing import time_runs

    model = TimedModel(library, device)
    times, name = model.times(workload.inputs, 0.75 * seconds), CudaDevice(device).name
    record, figures = _summary(times, f"bursts of runs on {name}")
    from_host = statistics.median(time_runs(lambda: model.run(workload.inputs), 0.25 * seconds))
    figures += f"\nwith copies from and to the host, median {from_host:.3f} ms"
    return record | {"gpu": name, "with_copies_ms": from_host}, figures


def _summary(times: list[float], counted: str) -> tuple[dict[str, object], str]:
    median, fastest = statistics.median(times), min(times)
    figures = f"median {median:.3f} ms, fastest {fastest:.3f} ms ({len(times)} {counted})"
    return {"runs": len(times), "median_ms": median, "min_ms": fastest}, figures
