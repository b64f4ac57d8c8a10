"""Kernels and costs for NVIDIA GPUs."""

from layoutc.codegen.cuda.emit.nvcc import find_nvcc
from layoutc.codegen.cuda.gpu import Gpu, Precision, gpu_named
from layoutc.codegen.cuda.target import CudaTarget

__all__ = ["CudaTarget", "Gpu", "Precision", "find_nvcc", "gpu_named"]
