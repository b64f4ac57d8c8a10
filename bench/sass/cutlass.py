"""CUTLASS's kernel for a problem and a tile, built from the headers in `nvidia-cutlass`."""

import hashlib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from bench.sass.listing import Listing, listings
from layoutc.codegen import Precision
from layoutc.codegen.cuda import find_nvcc
from layoutc.codegen.emit.toolchain import run_tool

_CACHE = Path(__file__).parents[2] / "build" / "sass"
_ELEMENTS = {"fp32": "float", "tf32": "float", "fp16": "half_t", "bf16": "bfloat16_t"}


@dataclass(frozen=True)
class Tiling:
    """A block's m, n and k, its warps along m and n, and the stages of its pipeline."""

    m: int
    n: int
    k: int
    warps_m: int
    warps_n: int
    stages: int

    def __str__(self) -> str:
        return f"{self.m}×{self.n}×{self.k}"


@dataclass(frozen=True)
class CutlassKernel:
    """A convolution of NHWC images with so many `channels`, or with none a GEMM."""

    capability: int
    precision: Precision
    tiling: Tiling
    channels: int | None = None

    def listing(self) -> Listing:
        source = self._source()
        cubin = _CACHE / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.cubin"
        if not cubin.exists():
            _CACHE.mkdir(parents=True, exist_ok=True)
            cubin.with_suffix(".cu").write_text(source)
            flags = "--cubin", f"-arch=sm_{self.capability}", "--expt-relaxed-constexpr", "-DNDEBUG"
            command = [find_nvcc().path, *flags, f"-I{_headers()}", f"{cubin.stem}.cu"]
            run_tool("nvcc", command, _CACHE)
        (listing,) = listings(cubin).values()
        return listing

    def _source(self) -> str:
        tiling, is_simt = self.tiling, self.precision == "fp32"
        vector = {"fp32": 1, "tf32": 4}.get(self.precision, 8)
        is_aligned = (self.channels or 0) % vector == 0
        has_cp_async = self.capability >= 80 and (is_aligned or self.precision == "tf32")
        # CUTLASS's SIMT kernels are at their best, and in its library, only with a k-block of 8.
        k = 8 if is_simt else tiling.k
        mma_k = 16 if vector == 8 and self.capability >= 80 else 8
        cores = "OpClassSimt" if is_simt else "OpClassTensorOp"
        stages = max(tiling.stages, 3) if has_cp_async else 2
        schedule = f"""\
    float, arch::{cores}, arch::Sm{min(self.capability, 80)},
    gemm::GemmShape<{tiling.m}, {tiling.n}, {k}>,
    gemm::GemmShape<{tiling.m // tiling.warps_m}, {tiling.n // tiling.warps_n}, {k}>,
    gemm::GemmShape<{"1, 1, 1" if is_simt else f"16, 8, {mma_k}"}>,
    epilogue::thread::LinearCombinationRelu<T, {vector}, float, float>,
    gemm::threadblock::GemmIdentityThreadblockSwizzle<>, {stages}"""
        if self.channels is None:
            kernel = f"""gemm::kernel::DefaultGemm<
    T, layout::RowMajor, {vector}, T, layout::{"RowMajor" if is_simt else "ColumnMajor"}, {vector},
    T, layout::RowMajor,
{schedule}, false, arch::OpMultiplyAdd>::GemmKernel"""
        else:
            iterator, alignment = ("kOptimized", vector) if is_aligned else ("kFewChannels", 1)
            kernel = f"""conv::kernel::DefaultConv2dFprop<
    T, layout::TensorNHWC, T, layout::TensorNHWC, T, layout::TensorNHWC,
{schedule}, arch::OpMultiplyAdd, conv::IteratorAlgorithm::{iterator},
    conv::StrideSupport::kUnity, {alignment}, {alignment}>::Kernel"""
        return f"""\
#include <cutlass/cutlass.h>
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/device_kernel.h>
#include <cutlass/epilogue/thread/linear_combination_relu.h>
#include <cutlass/gemm/kernel/default_gemm.h>
using namespace cutlass;
using T = {_ELEMENTS[self.precision]};
using Reference = {kernel};
template __global__ void cutlass::Kernel<Reference>(Reference::Params);
"""


def _headers() -> Path:
    files = metadata.files("nvidia-cutlass") or []
    header = next(file for file in files if file.match("include/cutlass/cutlass.h"))
    return Path(header.locate()).parents[1]
