"""A network compiled without one idea at a time."""

from pathlib import Path

import layoutc
from layoutc import passes
from layoutc.codegen import Destination, target_named
from layoutc.compiler import OPTIMIZE, build
from layoutc.passes.selection import Choices

# At batch 1, CHWN is NCHW.
LAYOUTS = {"NCHW": Choices("nchw"), "NHWC": Choices("nhwc"), "Blocked": Choices("blocked")}
_FUSIONS = passes.FoldBatchNorm, passes.FuseElementwise, passes.FuseEpilogues, passes.FuseStatistics


def ablated(model: Path) -> dict[str, Path]:
    """The libraries, which are written beside the model."""
    graph, target = layoutc.read(model), target_named("cpu")
    unfused = tuple(step for step in OPTIMIZE if not isinstance(step, _FUSIONS))
    variants = {name: (choices, OPTIMIZE) for name, choices in LAYOUTS.items()}
    variants |= {
        "No Winograd": (Choices(winograd=False), OPTIMIZE),
        "No fusion": (Choices(), unfused),
    }
    paths = {name: model.with_name(f"{name}.so") for name in variants}
    for name, (choices, optimize) in variants.items():
        build(graph, target, choices, Destination.checked(paths[name], None), optimize=optimize)
    return paths
