"""Kernels and costs for CPUs."""

from layoutc.codegen.cpu.machine import Machine, machine_named
from layoutc.codegen.cpu.target import CpuTarget

__all__ = ["CpuTarget", "Machine", "machine_named"]
