"""An explanation for the terminal. Names from the model are quoted, so none can steer it."""

from dataclasses import astuple, fields

from layoutc.insight.devices import DeviceMemory, DeviceReport
from layoutc.insight.explanation import Choice, Explanation


def render(explained: Explanation | DeviceReport) -> str:
    if isinstance(explained, DeviceReport):
        kernels = (f"On {device}:\n{render(own)}\n" for device, own in explained.kernels.items())
        return "\n".join([*kernels, of_devices(explained)])
    total, lines = sum(step.chosen.cost for step in explained.steps) or 1, []
    for number, step in enumerate(explained.steps):
        share = f"{step.chosen.cost / total:.1%}"
        lines.append(f"{number:>4} {share:>6}  {step.op} {step.result} from {_quoted(step.layers)}")
        details = [described(step.chosen), step.note]
        details += [f"runner-up: {described(step.runner_up)}"] if step.runner_up else []
        lines += [f"{'':13}{detail}" for detail in details if detail]
    if explained.declined:
        lines += ["", "Fusions declined:"]
        lines += [
            f"  {_quoted(x.reader)} into {_quoted(x.producer)}: {x.reason}"
            for x in explained.declined
        ]
    if explained.ranges:
        lines += ["", "Run-time sizes:", *(f"  {line}" for line in explained.ranges)]
    return "\n".join([*lines, "", summary(explained)])


def of_devices(report: DeviceReport) -> str:
    lines = []
    if report.layers:
        lines.append("Layers, and the result that each device computes:")
        for layer in report.layers:
            shards = (
                f"{device} {'x'.join(map(str, shape)) or 1}" for device, shape in layer.shards
            )
            lines += [f"  {_quoted(layer.layers)}: {layer.split}", f"      {', '.join(shards)}"]
        lines += ["", f"Each run copies {report.moved_bytes:,} bytes to, from and between GPUs:"]
        lines += [
            f"  {x.nbytes:>15,}  {x.source} to {x.target}, for {_quoted(x.layers)}"
            for x in report.traffic
        ]
        lines.append("")
    lines.append(f"Memory for {report.target}, in MB:")
    lines.append(f"  {'':8}" + "".join(f"{x.name:>12}" for x in fields(DeviceMemory)))
    for device, memory in report.memory.items():
        lines.append(f"  {device:8}" + "".join(f"{x / 1e6:>12,.1f}" for x in astuple(memory)))
    return "\n".join(lines)


def described(choice: Choice) -> str:
    return f"{choice.algorithm}, {choice.layouts}, {choice.cost:,.0f} cycles"


def summary(explained: Explanation) -> str:
    shuffles = sum(step.op == "dimshuffle" for step in explained.steps)
    at = " ".join(f"{name}={size}" for name, size in explained.at.items())
    return (
        f"For {explained.target}: {len(explained.steps)} steps, {shuffles} of them dimshuffles. "
        f"Weights take {explained.weight_bytes / 1e6:.1f} MB. A context takes an arena of "
        f"{explained.arena_bytes / 1e6:.1f} MB, of which at most {explained.live_bytes / 1e6:.1f} "
        f"MB is live, and {explained.thread_bytes / 1e6:.1f} MB for each thread."
        + (f" That is at the largest sizes; shapes and costs are at {at}." if at else "")
    )


def _quoted(layers: list[str]) -> str:
    return ", ".join(map(repr, layers)) or "no layer"
