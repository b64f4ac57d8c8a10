"""The base of a GPU's kernels. Costs are cycles of the whole GPU."""

from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.kernel.base import Kernel
from layoutc.codegen.kernel.layout_options import LayoutOptions

CudaKernel = Kernel[Gpu]
CudaLayoutOptions = LayoutOptions[Gpu]
