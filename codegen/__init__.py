"""From a selected graph to a shared library. This is the only package that imports TVM."""

from layoutc.codegen.emit.library import Destination, Progress, write_library
from layoutc.codegen.plan.bundle import BatchAxes, Bundle, Entry
from layoutc.codegen.plan.program import Program, plan_program
from layoutc.codegen.targets import AnyTarget, Precision, target_named
from layoutc.codegen.tuning.tune import Tune, require_tunable

__all__ = [
    "AnyTarget",
    "BatchAxes",
    "Bundle",
    "Destination",
    "Entry",
    "Precision",
    "Program",
    "Progress",
    "Tune",
    "plan_program",
    "require_tunable",
    "target_named",
    "write_library",
]
