"""The CPU target. A new kernel is listed here."""

from collections.abc import Iterable

from layoutc.codegen.cpu.benchmarker import CpuBenchmarker
from layoutc.codegen.cpu.conv.depthwise import CpuDepthwise
from layoutc.codegen.cpu.conv.direct import CpuDirect
from layoutc.codegen.cpu.conv.direct_gradient import CpuDirectGradient
from layoutc.codegen.cpu.conv.im2col import CpuIm2col
from layoutc.codegen.cpu.conv.phases import CpuPhases
from layoutc.codegen.cpu.conv.weight_transform import CpuWeightTransform
from layoutc.codegen.cpu.conv.winograd import CpuFusedWinograd, CpuPanelWinograd, CpuStagedWinograd
from layoutc.codegen.cpu.conv.winograd_gradient import CpuWinogradGradient
from layoutc.codegen.cpu.detection.nms import CpuNms
from layoutc.codegen.cpu.detection.roi_align import CpuRoiAlign
from layoutc.codegen.cpu.emit.emitter import CpuEmitter
from layoutc.codegen.cpu.fip.products import CpuFip
from layoutc.codegen.cpu.fip.winograd import CpuFipFusedWinograd, CpuFipStagedWinograd
from layoutc.codegen.cpu.gemm.dense import CpuDense
from layoutc.codegen.cpu.gemm.strassen import CpuStrassen
from layoutc.codegen.cpu.groups.strips import (
    CpuDepthwiseStrips,
    CpuPoolStrips,
)
from layoutc.codegen.cpu.kernels.attention import CpuAttention
from layoutc.codegen.cpu.kernels.copy import CpuCopy, CpuOverwrite
from layoutc.codegen.cpu.kernels.elementwise import CpuElementwise
from layoutc.codegen.cpu.kernels.flash_attention import CpuFlashAttention
from layoutc.codegen.cpu.kernels.indexing import CpuCheckIndex, CpuGather, CpuResample
from layoutc.codegen.cpu.kernels.pooling import CpuPooling
from layoutc.codegen.cpu.kernels.reduction import CpuReduction
from layoutc.codegen.cpu.kernels.rnn import CpuRnn
from layoutc.codegen.cpu.kernels.scan import CpuPartition, CpuScan
from layoutc.codegen.cpu.kernels.scatter import CpuScatter
from layoutc.codegen.cpu.kernels.shuffle import CpuShuffle
from layoutc.codegen.cpu.kernels.sizes import CpuSizes
from layoutc.codegen.cpu.kernels.top_k import CpuTopK
from layoutc.codegen.cpu.kernels.unpooling import CpuUnpooling
from layoutc.codegen.cpu.machine import Machine, host
from layoutc.codegen.cpu.words.bfloat16 import CpuBfloat16
from layoutc.codegen.cpu.words.binary import CpuBinary
from layoutc.codegen.cpu.words.data_outliers import CpuMaddubsSmallData
from layoutc.codegen.cpu.words.integers import CpuInt8, CpuInt16, CpuMaddubs
from layoutc.codegen.cpu.words.narrow_dense import CpuNarrowDense
from layoutc.codegen.cpu.words.winograd import CpuIntegerFusedWinograd, CpuIntegerPanelWinograd
from layoutc.codegen.kernel.library import KernelClass, KernelLibrary
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.target import Target
from layoutc.errors import ModelError
from layoutc.ir import Call, DType, Formula, Node
from layoutc.passes.absorb_space_to_depth import AbsorbSpaceToDepth
from layoutc.passes.fold_score_scales import FoldScoreScales
from layoutc.passes.fuse_moved_epilogues import FuseMovedEpilogues
from layoutc.passes.pool_first import PoolFirst
from layoutc.passes.quantisation.narrow_weights import MultiplyNarrowWeights
from layoutc.passes.quantisation.signed_data import SignData

# Of candidates that cost the same, the earlier wins. So a new kernel goes last.
KERNELS = (
    CpuCheckIndex,
    CpuCopy,
    CpuDense,
    CpuDirect,
    CpuDirectGradient,
    CpuFusedWinograd,
    CpuGather,
    CpuTopK,
    CpuIm2col,
    CpuElementwise,
    CpuPanelWinograd,
    CpuPooling,
    CpuReduction,
    CpuResample,
    CpuScan,
    CpuDepthwise,
    CpuStagedWinograd,
    CpuRnn,
    CpuUnpooling,
    CpuWeightTransform,
    CpuWinogradGradient,
    CpuSizes,
    CpuOverwrite,
    CpuAttention,
    CpuScatter,
    CpuPartition,
    CpuNms,
    CpuRoiAlign,
    CpuFip,
    CpuFipFusedWinograd,
    CpuFipStagedWinograd,
    CpuPhases,
    CpuFlashAttention,
    CpuStrassen,
    CpuDepthwiseStrips,
    CpuPoolStrips,
    CpuInt8,
    CpuMaddubs,
    CpuInt16,
    CpuIntegerFusedWinograd,
    CpuIntegerPanelWinograd,
    CpuBfloat16,
    CpuBinary,
    CpuNarrowDense,
    CpuMaddubsSmallData,
)
PASSES = FoldScoreScales(), FuseMovedEpilogues(), PoolFirst(), AbsorbSpaceToDepth()


class CpuKernelLibrary(KernelLibrary[Machine]):
    """Refuses bfloat16, on which TVM's LLVM generator crashes."""

    def lower(self, node: Node) -> Routine:
        formulas = [x for x in vars(node.op).values() if isinstance(x, Formula)]
        casts = {term.function for x in formulas for term in x.terms if isinstance(term, Call)}
        dtypes = {str(type.dtype) for type in (*node.input_types, *node.types)}
        if str(DType.bf16) in {*casts, *dtypes, getattr(node.op, "mixed", None)}:
            raise ModelError(f"{node} uses bfloat16 as a dtype, which only the CUDA target has")
        return super().lower(node)


def cpu_target(machine: Machine, offered: Iterable[KernelClass] = KERNELS) -> Target:
    kernels, emitter = CpuKernelLibrary(machine, offered, CpuShuffle), CpuEmitter(machine)
    benchmarker = CpuBenchmarker(kernels, emitter) if host().can_run(machine) else None
    passes = [*PASSES, MultiplyNarrowWeights(), *[SignData()] * ("dotprod" in machine.extensions)]
    return Target(kernels, emitter, benchmarker, passes)
