"""`layoutc bench --profile`: where a library's time goes."""

import ast
import json
import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.cli.workload import Workload
from layoutc.codegen.cpu.roofline import Roofline, measure_roofline
from layoutc.codegen.cuda.gpu import gpu_named
from layoutc.ir import Array, Layout
from layoutc.runtime.gpu import CudaDevice, GpuAttribute
from layoutc.runtime.manifest import KernelRecord
from layoutc.runtime.profiler import GpuProfiler, Profiler

Row = dict[str, Any]  # a kernel's record, with its time and rates

_FEWEST_RUNS, _SHOWN = 5, 20
_HEADINGS, _ALIGNMENTS = ("ms", "Share", "GFLOP/s", "GB/s", "Kernel", "Layouts"), ">>>><<"
_ROOM_FOR_LAYERS, _LEAST_ROOM = 30, 8


@dataclass(frozen=True)
class Profile:
    """The time of each of a plan's kernels, and the limits of what they ran on."""

    kernels: Sequence[KernelRecord]
    milliseconds: Sequence[float]
    limits: Roofline
    record: dict[str, object]  # what they ran on, for JSON
    where: str
    beyond_limits: str


def cpu_profile(library: Path, threads: int, workload: Workload, seconds: float) -> Profile:
    profiler = Profiler(
        library, threads, batch=workload.batch, inputs=workload.inputs, entry=workload.entry
    )
    times, limits = _medians(profiler.milliseconds, seconds), measure_roofline(threads)
    where = f"{threads} thread{'s' * (threads > 1)}"
    return Profile(profiler.kernels, times, limits, {"threads": threads}, where, "caches give more")


def gpu_profile(library: Path, device: int, workload: Workload, seconds: float) -> Profile:
    profiler = GpuProfiler(library, device)
    entry = profiler.entry_for(workload.batch, workload.entry)
    times = _medians(lambda: profiler.milliseconds(entry, workload.inputs), seconds)
    gpu, kernels = CudaDevice(device), profiler.entries[entry].kernels
    beyond = "tensor cores and caches give more"
    return Profile(kernels, times, _rated_limits(gpu), {"gpu": gpu.name}, gpu.name, beyond)


def show_profile(profile: Profile, workload: Workload, as_json: bool) -> None:
    times, limits = profile.milliseconds, profile.limits
    rows = [
        asdict(x) | {"ms": ms, "gflops": x.flops / ms / 1e6, "gigabytes": x.nbytes / ms / 1e6}
        for x, ms in zip(map(workload.resized, profile.kernels), times, strict=True)
    ]
    if as_json:
        result = profile.record | {"limits": asdict(limits), "kernels": rows}
        print(json.dumps(result | workload.record()))
        return

    slowest = sorted(rows, key=lambda row: -row["ms"])[:_SHOWN]
    table = _table(slowest, sum(times), limits, shutil.get_terminal_size().columns)
    print(*workload.described(), table, sep="\n")
    print(
        f"{len(rows)} kernels take {sum(times):.3f} ms on {profile.where}.\n"
        f"The peaks are {limits.gflops:.0f} GFLOP/s, and {limits.gigabytes:.1f} GB/s from memory; "
        f"{profile.beyond_limits}."
    )


def _medians(measure: Callable[[], Array], seconds: float) -> list[float]:
    deadline = time.perf_counter() + seconds
    runs = [measure()]
    while time.perf_counter() < deadline or len(runs) < _FEWEST_RUNS:
        runs.append(measure())
    return [max(float(median), 1e-6) for median in np.median(runs, axis=0)]


def _rated_limits(gpu: CudaDevice) -> Roofline:
    """From its clocks. An FMA is two operations, and memory moves data twice in a cycle."""
    fmas = gpu.attribute(GpuAttribute.MULTIPROCESSORS)
    fmas *= gpu_named(f"cuda:sm_{gpu.capability}").fma_rate
    nbytes = gpu.attribute(GpuAttribute.MEMORY_BUS_BITS) / 8
    return Roofline(
        gflops=2 * fmas * gpu.attribute(GpuAttribute.CLOCK_KHZ) / 1e6,
        gigabytes=2 * nbytes * gpu.attribute(GpuAttribute.MEMORY_CLOCK_KHZ) / 1e6,
    )


def _table(rows: Sequence[Row], total: float, limits: Roofline, width: int) -> str:
    """One line for each kernel. A wide terminal gets schedules and types; only names are cut."""
    for describe in (_in_full, _in_brief):
        cells = [_HEADINGS, *((*_figures(row, total, limits), *describe(row)) for row in rows)]
        lines = _aligned(cells)
        room = width - len(lines[0])
        if room >= _ROOM_FOR_LAYERS:
            break
    layers = ["Layers", *(_layers(row["sources"], max(room, _LEAST_ROOM)) for row in rows)]
    return "\n".join((line + names).rstrip() for line, names in zip(lines, layers, strict=True))


def _figures(row: Row, total: float, limits: Roofline) -> tuple[str, ...]:
    gflops, gigabytes = row["gflops"], row["gigabytes"]
    return (
        f"{row['ms']:.3f}",
        f"{row['ms'] / total:.1%}",
        f"{gflops:.0f} {gflops / limits.gflops:4.0%}" if row["flops"] else "",
        f"{gigabytes:.{int(gigabytes < 10)}f} {gigabytes / limits.gigabytes:4.0%}",
    )


def _in_full(row: Row) -> tuple[str, str]:
    return row["algorithm"].removesuffix("()"), row["signature"]


def _in_brief(row: Row) -> tuple[str, str]:
    """The algorithm's name, and the layouts of its first input and its result."""
    types = re.findall(r"\[([^\]]*)\](?:@(\w+))?", row["signature"])
    read, written = (
        layout or str(Layout.plain(_rank(shape))) or "scalar"
        for shape, layout in (types[0], types[-1])
    )
    return row["algorithm"].partition("(")[0], read if read == written else f"{read}>{written}"


def _rank(shape: str) -> int:
    """A run-time size may hold commas of its own, as `minimum(a,b)` does."""
    return len(ast.parse(f"[{shape}]", mode="eval").body.elts)  # type: ignore[attr-defined]


def _aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    """Figures go to the right of their columns, and words to the left."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "".join(
            f"{cell:{side}{width}} "
            for cell, side, width in zip(line, _ALIGNMENTS, widths, strict=True)
        )
        for line in cells
    ]


def _layers(names: Sequence[str], room: int) -> str:
    """All if they fit, or else the first and a count. Exporters put what differs at the end."""
    names = [" ".join(name.split()) for name in names]
    if len(whole := ", ".join(names)) <= room:
        return whole
    text = names[0] + (f" +{len(names) - 1}" if len(names) > 1 else "")
    return text if len(text) <= room else ".." + text[2 - room :]
