"""Kernels and costs for CPUs."""

from layoutc.codegen.cpu.machine import MACHINES, Machine, machine_named
from layoutc.codegen.cpu.target import cpu_target

__all__ = ["MACHINES", "Machine", "cpu_target", "machine_named"]
