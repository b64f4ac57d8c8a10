"""Kernels and menus for a CPU. Costs are cycles of one core."""

from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.base import Kernel
from layoutc.codegen.kernel.layout_options import Menu

CpuKernel = Kernel[Machine]
CpuMenu = Menu[Machine]
