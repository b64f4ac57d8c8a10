"""The CUDA target. A new kernel is listed here."""

from layoutc.codegen.cuda.attention.flash import CudaAttention
from layoutc.codegen.cuda.benchmarker import CudaBenchmarker
from layoutc.codegen.cuda.conv.depthwise import CudaDepthwise
from layoutc.codegen.cuda.conv.implicit_gemm import CudaImplicitGemm
from layoutc.codegen.cuda.detection.nms import CudaNms
from layoutc.codegen.cuda.detection.roi_align import CudaRoiAlign
from layoutc.codegen.cuda.emit.emitter import CudaEmitter
from layoutc.codegen.cuda.gemm.dense import CudaDense
from layoutc.codegen.cuda.gemm.gemv import CudaGemv
from layoutc.codegen.cuda.gpu import MAX_ELEMENTS, Gpu
from layoutc.codegen.cuda.hopper.conv import CudaWgmmaConv
from layoutc.codegen.cuda.hopper.dense import CudaWgmmaDense
from layoutc.codegen.cuda.kernels.copy import CudaCopy, CudaOverwrite
from layoutc.codegen.cuda.kernels.elementwise import CudaElementwise
from layoutc.codegen.cuda.kernels.indexing import CudaCheckIndex, CudaGather, CudaResample
from layoutc.codegen.cuda.kernels.normalisation import CudaNormalisation
from layoutc.codegen.cuda.kernels.pooling import CudaPooling
from layoutc.codegen.cuda.kernels.reduction import CudaReduction
from layoutc.codegen.cuda.kernels.rnn import CudaRnn
from layoutc.codegen.cuda.kernels.scan import CudaPartition, CudaScan
from layoutc.codegen.cuda.kernels.scatter import CudaParallelScatter, CudaScatter
from layoutc.codegen.cuda.kernels.shuffle import CudaShuffle
from layoutc.codegen.cuda.kernels.sizes import CudaSizes
from layoutc.codegen.cuda.kernels.top_k import CudaTopK
from layoutc.codegen.cuda.kernels.unpooling import CudaUnpooling
from layoutc.codegen.cuda.loops.block import GridLaunch
from layoutc.codegen.cuda.winograd.fused import CudaFusedWinograd, CudaFusedWinograd4x4
from layoutc.codegen.cuda.winograd.gradient import CudaWinogradGradient
from layoutc.codegen.cuda.winograd.unfused import CudaWinograd
from layoutc.codegen.cuda.winograd.weight_transform import CudaWeightTransform
from layoutc.codegen.cuda.words.gemm import CudaBinary, CudaInt8, CudaInt16
from layoutc.codegen.kernel.library import KernelLibrary
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.target import Target
from layoutc.errors import ModelError
from layoutc.ir import DType, Node
from layoutc.ir.sizes import highest
from layoutc.passes import ExpandGradients, FoldConstants, Pass, StoreHalves
from layoutc.passes.fold_score_scales import FoldScoreScales
from layoutc.passes.fuse_moved_epilogues import FuseMovedEpilogues

# Of candidates that cost the same, the earlier wins. So a new kernel goes last.
KERNELS = (
    CudaCheckIndex,
    CudaCopy,
    CudaDense,
    CudaGemv,
    CudaFusedWinograd,
    CudaGather,
    CudaTopK,
    CudaImplicitGemm,
    CudaElementwise,
    CudaPooling,
    CudaReduction,
    CudaResample,
    CudaScan,
    CudaDepthwise,
    CudaRnn,
    CudaUnpooling,
    CudaWeightTransform,
    CudaWinograd,
    CudaScatter,
    CudaParallelScatter,
    CudaSizes,
    CudaOverwrite,
    CudaPartition,
    CudaNms,
    CudaRoiAlign,
    CudaNormalisation,
    CudaWgmmaConv,
    CudaWgmmaDense,
    CudaFusedWinograd4x4,
    CudaWinogradGradient,
    CudaAttention,
    CudaInt8,
    CudaInt16,
    CudaBinary,
)

_HALVES = {"fp16": DType.f16, "bf16": DType.bf16}


class CudaKernelLibrary(KernelLibrary[Gpu]):
    """Refuses a tensor that its kernels' 32-bit indices cannot address."""

    def lower(self, node: Node) -> Routine:
        routine = super().lower(node)
        for type in routine.types:
            if highest(type.nbytes) // type.dtype.numpy.itemsize > MAX_ELEMENTS:
                raise ModelError(
                    f"{node} needs a tensor of {type}, and on CUDA one holds at most "
                    f"{MAX_ELEMENTS:,} elements. Compile for a smaller batch, or narrower ranges."
                )
        for launch in routine.launches:
            assert isinstance(launch, GridLaunch)
            assert launch.shared_bytes <= self.machine.block_shared_bytes, node
        return routine


def cuda_target(gpu: Gpu, device: int = 0) -> Target:
    passes: list[Pass] = [ExpandGradients(), FoldScoreScales(), FuseMovedEpilogues()]
    if half := _HALVES.get(gpu.precision):
        passes += [StoreHalves(half), FoldConstants()]
    kernels = CudaKernelLibrary(gpu, KERNELS, CudaShuffle)
    return Target(kernels, CudaEmitter(gpu), CudaBenchmarker(kernels, device), passes)
