"""The base of a CPU's kernels. Costs are cycles of one core."""

from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.base import Kernel
from layoutc.codegen.kernel.layout_options import LayoutOptions

CpuKernel = Kernel[Machine]
CpuLayoutOptions = LayoutOptions[Machine]
