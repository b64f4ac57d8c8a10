"""The tables and the chart of docs/performance.md."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.ablation import LAYOUTS
from bench.peers import PEERS
from bench.tolerance import TOLERANCE

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

Race = Mapping[str, Any]
Results = Mapping[str, Mapping[str, Any]]


def ratio(race: Race, ours: str = "tuned") -> float:
    """Over the fastest peer, even one whose results are off."""
    return float(min(race["ms"][peer] for peer in PEERS if peer in race["ms"]) / race["ms"][ours])


def summary(race: Race) -> str:
    return f"{ratio(race):.2f}×: " + ", ".join(f"{k} {_ms(ms)}" for k, ms in race["ms"].items())


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows))


def replace_section(name: str, text: str, page: Path = PAGE) -> None:
    start, end = f"<!-- {name} -->\n", "<!-- end -->"
    pattern = re.compile(f"{start}.*?{end}", re.DOTALL)
    page.write_text(pattern.sub(lambda _: start + text + end, page.read_text(), count=1))


def write(results: Results) -> None:
    single = {case: result for case, result in results.items() if result["batch"] == 1}
    for threads in "12":
        replace_section(f"threads {threads}", _speed(results, single, threads))
    replace_section("ablation", _ablation(single))
    replace_section("costs", _costs(results))
    _chart(results)


def _ms(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _speed(results: Results, single: Results, threads: str) -> str:
    def cell(race: Race, engine: str) -> str:
        if engine not in race["ms"]:
            return "does not load"
        return _ms(race["ms"][engine]) + " †" * (not race["errors"][engine] <= TOLERANCE)

    engines, rows = ["tuned", "untuned", *PEERS], []
    for case, result in results.items():
        race = result[threads]
        ratios = f"**{ratio(race):.2f}×**", f"{ratio(race, 'untuned'):.2f}×"
        rows.append([case, _ms(race["floor"]), *(cell(race, x) for x in engines), *ratios])
    tuned, untuned = (
        geometric_mean(ratio(x[threads], k) for x in single.values()) for k in engines[:2]
    )
    rows.append(["Geometric mean at batch 1", *[""] * 7, f"**{tuned:.2f}×**", f"{untuned:.2f}×"])
    gflops, gigabytes = (
        max(x[threads]["limits"][k] for x in results.values()) for k in ("gflops", "gigabytes")
    )
    titles = ["Network", "Floor", "Tuned", "Untuned", *PEERS, "Tuned ratio", "Untuned ratio"]
    limits = f"The machine peaks at {gflops:.0f} GFLOP/s, and reads {gigabytes:.1f} GB/s."
    return f"{limits}\n\n{table(titles, rows)}"


def _ablation(results: Results) -> str:
    variants = [*LAYOUTS, "No Winograd", "No fusion"]
    slowdowns = {
        case: [result["1"]["ms"][x] / result["1"]["ms"]["untuned"] for x in variants]
        for case, result in results.items()
    }
    slowdowns["Geometric mean"] = [*map(geometric_mean, zip(*slowdowns.values(), strict=True))]
    rows = ([case, *(f"{x:.2f}" for x in own)] for case, own in slowdowns.items())
    return table(["Network", *variants], rows)


def _costs(results: Results) -> str:
    rows = (
        [case, *(f"{value:.0f}" for value in (*x["compile"], x["library"], x["running"]))]
        for case, x in results.items()
    )
    titles = "Compile, s", "Its peak, MB", "With `--tune`, s", "Library, MB", "Peak in Python, MB"
    return table(["Network", *titles], rows)


def _chart(results: Results) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    axes = (figure := Figure(figsize=(7, 5), layout="constrained")).subplots()
    for threads, shift, colour in (("1", -0.2, "#1f5fa8"), ("2", 0.2, "#8fbbe8")):
        places, ratios = (
            [at + shift for at in range(len(results))],
            [ratio(x[threads]) for x in results.values()],
        )
        label = "1 thread" if threads == "1" else "2 threads"
        axes.bar_label(
            axes.barh(places, ratios, 0.4, color=colour, label=label), fmt=" %.2f", size=8
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.set_xlabel("Speed with --tune, over that of the fastest other engine")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "layoutc"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
