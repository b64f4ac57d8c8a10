"""`layoutc bench --profile`: where a library's time goes."""

import ast
import json
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.cli.workload import Workload
from layoutc.codegen.cpu.roofline import Roofline, measure_roofline
from layoutc.ir import Layout
from layoutc.runtime.profiler import Profiler

Row = dict[str, Any]  # a kernel's record, with its time and rates

_FEWEST_RUNS, _SHOWN = 5, 20
_HEADINGS, _ALIGNMENTS = ("ms", "Share", "GFLOP/s", "GB/s", "Kernel", "Layouts"), ">>>><<"
_ROOM_FOR_LAYERS, _LEAST_ROOM = 30, 8


def show_profile(
    library: Path, threads: int, workload: Workload, seconds: float, as_json: bool
) -> None:
    profiler = Profiler(
        library, threads, batch=workload.batch, inputs=workload.inputs, entry=workload.entry
    )
    deadline = time.perf_counter() + seconds
    runs = [profiler.milliseconds()]
    while time.perf_counter() < deadline or len(runs) < _FEWEST_RUNS:
        runs.append(profiler.milliseconds())
    times, limits = np.maximum(np.median(runs, axis=0), 1e-6).tolist(), measure_roofline(threads)
    rows = [
        asdict(x) | {"ms": ms, "gflops": x.flops / ms / 1e6, "gigabytes": x.nbytes / ms / 1e6}
        for x, ms in zip(map(workload.resized, profiler.kernels), times, strict=True)
    ]
    if as_json:
        result = {"threads": threads, "limits": asdict(limits), "kernels": rows}
        print(json.dumps(result | workload.record()))
        return

    slowest = sorted(rows, key=lambda row: -row["ms"])[:_SHOWN]
    table = _table(slowest, sum(times), limits, shutil.get_terminal_size().columns)
    print(*workload.described(), table, sep="\n")
    print(
        f"{len(rows)} kernels take {sum(times):.3f} ms on {threads} thread{'s' * (threads > 1)}.\n"
        f"The peaks are {limits.gflops:.0f} GFLOP/s, and {limits.gigabytes:.1f} GB/s from memory; "
        "caches give more."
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
