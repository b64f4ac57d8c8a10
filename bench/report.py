"""The tables and the chart of docs/performance.md."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.networks import NAMES, RECENT
from bench.peers import PEERS
from bench.tolerance import TOLERANCE

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
RELEASE = "02424a8"

Race = Mapping[str, Any]
Results = Mapping[str, Mapping[str, Any]]


def ratio(race: Race) -> float:
    """Over the fastest peer, even one whose results are off."""
    return float(
        min(race["ms"][peer] for peer in PEERS if peer in race["ms"]) / race["ms"]["layoutc"]
    )


def summary(race: Race) -> str:
    return f"{ratio(race):.2f}×: " + ", ".join(f"{k} {_ms(ms)}" for k, ms in race["ms"].items())


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows))


def replace_section(name: str, text: str, page: Path = PAGE) -> None:
    start, end = f"<!-- {name} -->\n", "<!-- end -->"
    pattern = re.compile(f"{start}.*?{end}", re.DOTALL)
    page.write_text(pattern.sub(lambda _: start + text + end, page.read_text(), count=1))


def write(results: Results) -> None:
    for threads in "12":
        replace_section(f"threads {threads}", _speed(results, threads))
    replace_section("costs", _costs(results))
    _chart(results)


def _ms(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _speed(results: Results, threads: str) -> str:
    races = {case: result[threads] for case, result in results.items()}

    def cell(race: Race, engine: str) -> str:
        if engine not in race["ms"]:
            return "does not run"
        return _ms(race["ms"][engine]) + " †" * (not race["errors"][engine] <= TOLERANCE)

    def gain(race: Race) -> float:
        return float(race["ms"][RELEASE] / race["ms"]["layoutc"])

    def row(case: str) -> list[str]:
        race, times = races[case], (cell(races[case], x) for x in ("layoutc", *PEERS))
        over_release = f"{gain(race):.2f}×" if case in NAMES else ""
        return [case, _ms(race["floor"]), *times, f"**{ratio(race):.2f}×**", over_release]

    def mean(cases: Sequence[str]) -> list[str]:
        figure = geometric_mean(ratio(races[case]) for case in cases)
        return ["Geometric mean", *[""] * (2 + len(PEERS)), f"**{figure:.2f}×**"]

    rows = [
        *map(row, NAMES),
        [*mean(NAMES), f"{geometric_mean(gain(races[x]) for x in NAMES):.2f}×"],
    ]
    rows += [*map(row, RECENT), [*mean(RECENT), ""]]
    rows += [row(case) for case in races if case not in (*NAMES, *RECENT)]
    gflops, gigabytes = (
        max(x["limits"][k] for x in races.values()) for k in ("gflops", "gigabytes")
    )
    titles = ["Network", "Floor", "layoutc", *PEERS, "Over the fastest", f"Over {RELEASE}"]
    limits = f"The machine peaks at {gflops:.0f} GFLOP/s, and reads {gigabytes:.1f} GB/s."
    return f"{limits}\n\n{table(titles, rows)}"


def _costs(results: Results) -> str:
    rows = (
        [case, *(f"{value:.0f}" for value in (*x["compile"], x["library"], x["running"]))]
        for case, x in results.items()
    )
    titles = "Compile, s", "Its peak, MB", "Library, MB", "Peak in Python, MB"
    return table(["Network", *titles], rows)


def _chart(results: Results) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    axes = (figure := Figure(figsize=(7, 7), layout="constrained")).subplots()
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
    axes.set_xlabel("Speed over that of the fastest other engine")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "layoutc"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
