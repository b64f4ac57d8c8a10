"""From a selected graph to a shared library. This is the only package that imports TVM."""

from layoutc.codegen.emit.dispatch import Variant
from layoutc.codegen.emit.library import (
    Destination,
    Progress,
    quietly,
    write_library,
    write_variants,
)
from layoutc.codegen.plan.bundle import BatchAxes, Bundle, Entry
from layoutc.codegen.plan.planner import plan_program
from layoutc.codegen.plan.program import Program
from layoutc.codegen.target import Target
from layoutc.codegen.targets import Precision, target_named
from layoutc.codegen.tuning.tune import Tune

__all__ = [
    "BatchAxes",
    "Bundle",
    "Destination",
    "Entry",
    "Precision",
    "Program",
    "Progress",
    "Target",
    "Tune",
    "Variant",
    "plan_program",
    "quietly",
    "target_named",
    "write_library",
    "write_variants",
]
