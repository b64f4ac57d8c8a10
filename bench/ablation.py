"""A network compiled without one idea at a time."""

from pathlib import Path
from typing import Any

import layoutc
from layoutc.passes import STANDARD

LAYOUTS = "NCHW", "NHWC", "Blocked"  # at batch 1, CHWN is NCHW
_UNFUSED = STANDARD.without(
    "fold-batch-norm", "fuse-elementwise", "fuse-epilogues", "fuse-statistics"
)


def ablated(model: Path) -> dict[str, Path]:
    """The libraries, which are written beside the model."""
    variants: dict[str, dict[str, Any]] = {name: {"layout": name.lower()} for name in LAYOUTS}
    variants |= {"No Winograd": {"winograd": "off"}, "No fusion": {"pipeline": _UNFUSED}}
    graph, paths = layoutc.read(model), {name: model.with_name(f"{name}.so") for name in variants}
    for name, options in variants.items():
        layoutc.compile(graph, output=paths[name], **options)
    return paths
