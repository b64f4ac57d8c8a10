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
    """A convolution of NHWC images with so many `channels`, or with none a GEMM, by `mma.sync`."""

    capability: int
    precision: Precision
    tiling: Tiling
    channels: int | None = None

    def listing(self) -> Listing:
        """With FMAs it gets the better of our k-block and its usual 8, which sm_75 must have."""
        depths = {self.tiling.k}
        if self.precision == "fp32":
            depths = {8, self.tiling.k} if self.capability >= 80 else {8}
        built = (_built(self._source(k), f"sm_{self.capability}") for k in depths)
        return min(built, key=lambda listing: listing.instructions_per_product)

    def _source(self, k: int) -> str:
        tiling, is_simt = self.tiling, self.precision == "fp32"
        vector = {"fp32": 1, "tf32": 4}.get(self.precision, 8)
        is_aligned = (self.channels or 0) % vector == 0
        has_cp_async = self.capability >= 80 and (is_aligned or self.precision == "tf32")
        stages = max(tiling.stages, 3) if has_cp_async else 2
        cores = "OpClassSimt" if is_simt else "OpClassTensorOp"
        mma_k = 16 if vector == 8 and self.capability >= 80 else 8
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


@dataclass(frozen=True)
class CutlassHopperKernel:
    """A warp-specialised GEMM by `wgmma`, whose consumers run the loop that a convolution's do."""

    precision: Precision
    tiling: Tiling

    def listing(self) -> Listing:
        return _built(self._source(), "sm_90a")

    def _source(self) -> str:
        tiling, vector = self.tiling, 4 if self.precision == "tf32" else 8
        cooperative = "Cooperative" * (tiling.warps_m * tiling.warps_n > 4)
        return f"""\
#include <cutlass/cutlass.h>
#include <cutlass/device_kernel.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
using namespace cutlass;
using cute::Int;
using T = {_ELEMENTS[self.precision]};
using Block = cute::Shape<Int<{tiling.m}>, Int<{tiling.n}>, Int<{tiling.k}>>;
using Cluster = cute::Shape<Int<1>, Int<1>, Int<1>>;
using Epilogue = epilogue::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, Block, Cluster, epilogue::collective::EpilogueTileAuto,
    float, float, void, layout::RowMajor, {vector}, T, layout::RowMajor, {vector},
    epilogue::NoSmemWarpSpecialized>::CollectiveOp;
using MainLoop = gemm::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, T, layout::RowMajor, {vector}, T, layout::ColumnMajor,
    {vector}, float, Block, Cluster, gemm::collective::StageCount<{tiling.stages}>,
    gemm::KernelTmaWarpSpecialized{cooperative}>::CollectiveOp;
using Reference = gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, MainLoop, Epilogue>;
auto instance = device_kernel<Reference>;
"""


def _built(source: str, architecture: str) -> Listing:
    cubin = _CACHE / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.cubin"
    if not cubin.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        cubin.with_suffix(".cu").write_text(source)
        flags = "--cubin", f"-arch={architecture}", "--expt-relaxed-constexpr", "-DNDEBUG"
        run_tool("nvcc", [find_nvcc().path, *flags, f"-I{_headers()}", f"{cubin.stem}.cu"], _CACHE)
    (listing,) = listings(cubin).values()
    return listing


def _headers() -> Path:
    files = metadata.files("nvidia-cutlass") or []
    header = next(file for file in files if file.match("include/cutlass/cutlass.h"))
    return Path(header.locate()).parents[1]
