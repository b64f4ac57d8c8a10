"""Networks compiled without one idea at a time: `python -m bench.ablation [ideas] [kernels]`."""

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import layoutc
from bench import report
from bench.networks import NAMES, case
from bench.side_by_side import median_times
from layoutc.codegen import Destination, target_named
from layoutc.codegen.cpu.machine import host
from layoutc.codegen.cpu.target import KERNELS, cpu_target
from layoutc.compiler import Compiler
from layoutc.passes import STANDARD
from layoutc.passes.pipeline import name_of
from layoutc.passes.selection import Choices
from layoutc.runtime.timing import sample_inputs

_UNFUSED = STANDARD.without(
    "fold-batch-norm", "fuse-elementwise", "fuse-epilogues", "fuse-statistics"
)
# Each kernel or pass, with a network that takes it.
_USERS = {
    "depthwise_strips": "MobileNetV2×16",
    "pool_strips": "SqueezeNet×16",
    "flash_attention": "all-MiniLM-L6-v2, 512",
    "strassen": "ViT-B/16",
    "pool-first": "DenseNet-121",
    "absorb-space-to-depth": "YOLOX-nano",
}


def slowdowns(name: str, variants: Mapping[str, Compiler], *threads: int) -> list[list[float]]:
    """For each count of threads, each variant's time over that of the default library."""
    graph, figures = layoutc.read(case(name)), []
    compilers = {"default": Compiler(target_named("cpu")), **variants}
    with tempfile.TemporaryDirectory() as folder:
        paths = {label: Path(folder, f"{at}.so") for at, label in enumerate(compilers)}
        for label, compiler in compilers.items():
            compiler.build(graph, Destination.checked(paths[label], "model"))
        for count in threads:
            engines = {label: layoutc.load(path, threads=count) for label, path in paths.items()}
            ms = median_times(engines, sample_inputs(engines["default"]), count)
            figures.append([ms[label] / ms["default"] for label in variants])
    print(name, list(variants), figures, flush=True)
    return figures


def ideas_table() -> str:
    target = target_named("cpu")
    variants = {
        "NCHW": Compiler(target, Choices("nchw")),  # at batch 1, CHWN is the same
        "NHWC": Compiler(target, Choices("nhwc")),
        "Blocked": Compiler(target, Choices("blocked")),
        "`--winograd off`": Compiler(target, Choices(winograd=False)),
        "No fusion": Compiler(replace(target, passes=()), pipeline=_UNFUSED),
    }
    figures = {name: slowdowns(name, variants, 1)[0] for name in NAMES}
    figures["Geometric mean"] = [*map(geometric_mean, zip(*figures.values(), strict=True))]
    rows = ([name, *(f"{x:.2f}" for x in own)] for name, own in figures.items())
    return report.table(["Network", *variants], rows)


def kernels_table() -> str:
    rows = []
    for left_out, name in _USERS.items():
        target = cpu_target(host(), [x for x in KERNELS if x.name != left_out])
        target = replace(target, passes=[x for x in target.passes if name_of(x) != left_out])
        figures = slowdowns(name, {left_out: Compiler(target)}, 1, 2)
        rows.append([f"`{left_out}`", name, *(f"{x:.2f}" for (x,) in figures)])
    return report.table(["Without", "Network", "1 thread", "2 threads"], rows)


def main(sections: list[str]) -> None:
    tables = {"ideas": ideas_table, "kernels": kernels_table}
    for section in sections or tables:
        report.replace_section(section, tables[section]())


if __name__ == "__main__":
    main(sys.argv[1:])
