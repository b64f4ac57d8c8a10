"""`layoutc bench --profile`: where a library's time goes."""

import json
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from layoutc.codegen.cpu.limits import measure_limits
from layoutc.runtime.profiler import Profiler

_FEWEST_RUNS, _SHOWN = 5, 20


def show_profile(
    library: Path, threads: int, batch: int | None, seconds: float, as_json: bool
) -> None:
    profiler, deadline = Profiler(library, threads, batch=batch), time.perf_counter() + seconds
    runs = [profiler.milliseconds()]
    while time.perf_counter() < deadline or len(runs) < _FEWEST_RUNS:
        runs.append(profiler.milliseconds())
    times, limits = np.maximum(np.median(runs, axis=0), 1e-6).tolist(), measure_limits(threads)
    rows = [
        asdict(x) | {"ms": ms, "gflops": x.flops / ms / 1e6, "gigabytes": x.nbytes / ms / 1e6}
        for x, ms in zip(profiler.kernels, times, strict=True)
    ]
    if as_json:
        print(json.dumps({"threads": threads, "limits": asdict(limits), "kernels": rows}))
        return

    table = Table("ms", "Share", "GFLOP/s", "GB/s", "Kernel", "Layers", box=None, pad_edge=False)
    for row in sorted(rows, key=lambda row: -row["ms"])[:_SHOWN]:
        table.add_row(
            f"{row['ms']:.3f}",
            f"{row['ms'] / sum(times):.1%}",
            f"{row['gflops']:.0f} ({row['gflops'] / limits.gflops:.0%})" if row["flops"] else "",
            f"{row['gigabytes']:.1f} ({row['gigabytes'] / limits.gigabytes:.0%})",
            Text(f"{row['algorithm']}\n{row['signature']}"),
            Text(", ".join(row["sources"])),
        )
    Console().print(table)
    print(
        f"{len(rows)} kernels take {sum(times):.3f} ms. On {threads} thread{'s' * (threads > 1)}, "
        f"this machine peaks at {limits.gflops:.0f} GFLOP/s, and reads {limits.gigabytes:.1f} GB/s "
        "from memory; caches give more."
    )
