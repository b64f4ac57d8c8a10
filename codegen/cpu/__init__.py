"""Kernels and costs for CPUs."""

from layoutc.codegen.cpu.machine import MACHINES, Machine, machine_named
from layoutc.codegen.cpu.target import CpuTarget

__all__ = ["MACHINES", "CpuTarget", "Machine", "machine_named"]
