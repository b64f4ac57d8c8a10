"""An explanation as one page that needs no network and runs no script.

The graph runs down the page, a step to a row, so that a deep network scrolls like a listing.
"""

import itertools
import math
from collections.abc import Iterator
from html import escape

from layoutc.insight.devices import DeviceReport
from layoutc.insight.explanation import ExplainedStep, Explanation
from layoutc.insight.text import described, of_devices, summary

_ROW, _GRAPH_WIDTH, _DOT = 46, 150, 7  # pixels
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999"
_STYLE = f"""
    body {{ font: 14px system-ui, sans-serif; margin: 2em; color: #1c1c1c; background: white }}
    main {{ display: flex; align-items: flex-start }}
    svg {{ flex: none }}
    path {{ fill: none; stroke-width: 2; opacity: 0.7 }}
    ol {{ flex: 1; min-width: 0; margin: 0; padding: 0 }}
    ol li {{ display: grid; grid-template-columns: 7em 1fr 2.6fr; column-gap: 1em;
             align-content: center; box-sizing: border-box; height: {_ROW}px;
             border-top: 1px solid #e4e4e4 }}
    ol li:hover {{ background: #f3f6fa }}
    ol span {{ overflow: hidden; text-overflow: ellipsis; white-space: nowrap }}
    ol span:nth-child(n + 4) {{ color: #666; font-size: 12px }}
    .bar {{ display: block; height: 8px; margin-top: 3px; background: #666 }}
    .key {{ margin-right: 1.5em; padding-left: 0.4em; border-left: 1em solid }}
    td, th {{ padding: 0.2em 1.5em 0.2em 0; text-align: left; vertical-align: top }}
"""


def render(explained: Explanation | DeviceReport, title: str) -> str:
    if isinstance(explained, DeviceReport):
        body = f"<pre>{escape(of_devices(explained))}</pre>\n"
        for device, own in explained.kernels.items():
            body += f"<h2>On {device}</h2>\n{_kernels(own, f'declined-{device}')}"
    else:
        body = _kernels(explained, "declined")
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
<h1>{escape(title)}</h1>
{body}"""


def _kernels(explained: Explanation, anchor: str) -> str:
    steps = explained.steps
    colours = dict(zip(dict.fromkeys(x.layout for x in steps), itertools.cycle(_COLOURS)))
    total, largest = (f([step.chosen.cost for step in steps] or [0]) or 1 for f in (sum, max))
    legend = (f'<span class="key" style="border-color: {c}">{x}</span>' for x, c in colours.items())
    declined = (
        f"<tr><td>{_layers(x.reader)}<td>{_layers(x.producer)}<td>{escape(x.reason)}"
        for x in explained.declined
    )
    return f"""\
<p>{escape(summary(explained))} <a href="#{anchor}">{len(explained.declined)} fusions declined</a>.
{"".join(f"<div>{escape(line)}</div>" for line in explained.ranges)}
<p>Layouts of results: {"".join(legend)} A square is a dimshuffle.
<main>
<svg width="{_GRAPH_WIDTH}" height="{_ROW * len(steps)}">{"".join(_graph(steps, colours))}</svg>
<ol>{"".join(_row(step, total, largest) for step in steps)}</ol>
</main>
<h2 id="{anchor}">Fusions declined</h2>
<table><tr><th>Of<th>Into<th>Because{"".join(declined)}</table>
"""


def _graph(steps: list[ExplainedStep], colours: dict[str, str]) -> Iterator[str]:
    """An edge that skips steps bows out to the left, the farther the more it skips."""
    x, centres = _GRAPH_WIDTH - 3 * _DOT, [_ROW * at + _ROW // 2 for at in range(len(steps))]
    for at, step in enumerate(steps):
        for read in step.reads:
            bow = x - round(min(32 * math.log2(at - read), 1.25 * x))
            curve = (
                f"M{x} {centres[read]} C{bow} {centres[read]} {bow} {centres[at]} {x} {centres[at]}"
            )
            yield f'<path d="{curve}" stroke="{colours[steps[read].layout]}"/>'
    for y, step in zip(centres, steps, strict=True):
        rounding = 0 if step.op == "dimshuffle" else _DOT
        box = (
            f'x="{x - _DOT}" y="{y - _DOT}" width="{2 * _DOT}" height="{2 * _DOT}" rx="{rounding}"'
        )
        yield f'<rect {box} fill="{colours[step.layout]}"/>'


def _row(step: ExplainedStep, total: float, largest: float) -> str:
    aside = step.note or (f"runner-up: {described(step.runner_up)}" if step.runner_up else "")
    texts = f"{step.op} {step.result}", described(step.chosen), ", ".join(step.layers), aside
    what, chosen, layers, other = (f'<span title="{escape(x)}">{escape(x)}</span>' for x in texts)
    bar = f'<span><i class="bar" style="width: {step.chosen.cost / largest:.0%}"></i></span>'
    return f"\n<li><span>{step.chosen.cost / total:.1%}</span>{what}{chosen}{bar}{layers}{other}"


def _layers(layers: list[str]) -> str:
    return escape(", ".join(layers))
