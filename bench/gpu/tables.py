"""The results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from bench.gpu.cases import Case, Outcome
from bench.tolerance import TOLERANCES

Outcomes = Mapping[Case, Outcome]
Facts = Mapping[str, Any]  # of the GPU

STATUSES = {
    "done": "done",
    "wrong": "WRONG",
    "failed": "FAILED",
    "skipped": "skipped",
    "late": "not reached in time",
}
NOT_TIMES = (
    "**THESE ARE NOT TIMES.** They are ticks of the stand-in driver's made-up clock, for cut-down "
    "networks, and say nothing of any engine's speed."
)


def speed(outcomes: Outcomes, gpu: Facts) -> str:
    """A column for each engine, and for each of the library's targets a ratio to each peer."""
    rows: dict[tuple[str, str, int], dict[str, Outcome]] = {}
    for case, outcome in outcomes.items():
        if not case.is_check and outcome["status"] != "skipped":
            engine = case.kind if case.is_peer else case.architecture
            rows.setdefault((case.precision, case.name, case.batch), {})[engine] = outcome
    engines = list(dict.fromkeys(engine for row in rows.values() for engine in row))
    ours = [x for x in engines if x.startswith("sm_")]
    peers = [x for x in engines if x not in ours]
    pairs = [(own, peer) for peer in peers for own in ours]

    lines = []
    for precision in dict.fromkeys(precision for precision, _, _ in rows):
        own = {key[1:]: row for key, row in rows.items() if key[0] == precision}
        for (name, batch), row in own.items():
            times = (_time(row.get(engine), precision) for engine in (*ours, *peers))
            ratios = (_mean_ratio([row], *pair) for pair in pairs)
            lines.append([name, str(batch), precision, *times, *ratios])
        means = (_mean_ratio([*own.values()], *pair) for pair in pairs)
        blanks = [""] * len(engines)
        lines.append(["Geometric mean", "", precision, *blanks, *(x and f"**{x}**" for x in means)])

    titles = ["Network", "Batch", "Precision", *(f"layoutc {x}" for x in ours), *peers]
    titles += (f"{own} over {peer}" for own, peer in pairs)
    versions = dict.fromkeys(x["version"] for x in outcomes.values() if "version" in x)
    beside = f", beside {' and '.join(versions)}" if versions else ""
    heading = f"Milliseconds for a batch on {gpu['name']}{beside}. Above 1×, layoutc is faster."
    note = "\n† Its results are beyond the tolerance.\n" * any("†" in x for y in lines for x in y)
    return f"{NOT_TIMES if gpu['is_standin'] else heading}\n\n{_table(titles, lines)}{note}"


def verdicts(outcomes: Outcomes) -> str:
    rows = ([str(case), verdict(outcome)] for case, outcome in outcomes.items())
    return _table(["Case", "Result"], rows)


def verdict(outcome: Outcome) -> str:
    error = f"error {outcome['error']:.1e}" if "error" in outcome else ""
    details = outcome.get("reason"), error, outcome.get("variant"), *outcome.get("wrong", ())
    return "; ".join(filter(None, (STATUSES[outcome["status"]], *details)))


def layers(outcomes: Outcomes, gpu: Facts) -> str:
    titles = "Layers", "Algorithm", "Types", "µs", "Estimate, µs", "Estimate, cycles"
    megahertz = gpu["clock_khz"] / 1e3
    heading = f"Each kernel's time on {gpu['name']}, and the cost model's at {megahertz:.0f} MHz."
    parts = [f"{NOT_TIMES if gpu['is_standin'] else heading}\n"]
    for case, outcome in outcomes.items():
        rows = [
            [
                *(" ".join(x["sources"]), x["algorithm"], x["signature"], f"{1e3 * x['ms']:.1f}"),
                *(f"{x['estimated_cycles'] / megahertz:.1f}", f"{x['estimated_cycles']:.0f}"),
            ]
            for x in outcome.get("layers", ())
        ]
        if rows:
            parts.append(f"## {case}\n\n{_table(titles, rows)}")
    return "\n".join(parts)


def _time(outcome: Outcome | None, precision: str) -> str:
    if not outcome or "ms" not in outcome:
        return STATUSES[outcome["status"]] if outcome else ""
    return f"{outcome['ms']:.3f}" + " †" * (not outcome["error"] <= TOLERANCES[precision])


def _mean_ratio(rows: Sequence[Mapping[str, Outcome]], own: str, peer: str) -> str:
    """Over the rows that have both times, and saying so if some do not."""
    both = [x for x in rows if all("ms" in x.get(engine, {}) for engine in (own, peer))]
    if not both:
        return ""
    mean = geometric_mean(row[peer]["ms"] / row[own]["ms"] for row in both)
    return f"{mean:.2f}×" + f" ({len(both)} of {len(rows)})" * (len(both) < len(rows))


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(x.split()).replace("|", "\\|") for x in cells) + " |\n"

    return "".join(map(line, (titles, ["---"] * len(titles), *rows)))
