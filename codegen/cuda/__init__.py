"""Kernels and costs for NVIDIA GPUs."""

from layoutc.codegen.cuda.emit.nvcc import find_nvcc
from layoutc.codegen.cuda.gpu import Gpu, Precision, gpu_named
from layoutc.codegen.cuda.target import cuda_target

__all__ = ["Gpu", "Precision", "cuda_target", "find_nvcc", "gpu_named"]
