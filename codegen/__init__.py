"""From a selected graph to a shared library. This is the only package that imports TVM."""

from layoutc.codegen.cpu import CpuTarget, machine_named
from layoutc.codegen.library import Destination, Progress, write_library
from layoutc.codegen.program import Program, plan_program

__all__ = [
    "CpuTarget",
    "Destination",
    "Program",
    "Progress",
    "machine_named",
    "plan_program",
    "write_library",
]
