"""Winograd's transform of weights that are computed at run time: G g Gᵀ, in registers."""

from dataclasses import dataclass

from layoutc.codegen.common.conv.winograd_matvec import matvec
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.kernel.base import AuxiliaryKernel
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.strides import minor_axis
from layoutc.ir import TensorType
from layoutc.ops import WinogradWeights
from layoutc.ops.winograd import transforms


@dataclass(frozen=True)
class CudaWeightTransform(AuxiliaryKernel[Gpu]):
    """A thread takes one filter's one channel."""

    name = "weight_transform"

    def cost(self, op: WinogradWeights, weights: TensorType) -> float:
        return costs.streaming(self.machine, weights.nbytes + op.infer([weights])[0].nbytes)

    def lower(self, op: WinogradWeights, routine: Routine) -> None:
        (weights,), (result,) = routine.inputs, routine.outputs
        *channels, _, taps = weights.type.shape
        matrix = transforms(op.tile, taps).weights
        order = -1 if minor_axis(result.type) == 0 else 1  # so that the stores coalesce
        with launch(routine) as code, code.items(channels[::order]) as item:
            own = item[::order]
            columns = [
                matvec(code, matrix, [code.let(weights[*own, y, x]) for y in range(taps)])
                for x in range(taps)
            ]
            for y, row in enumerate(zip(*columns, strict=True)):
                for x, value in enumerate(matvec(code, matrix, list(map(code.let, row)))):
                    result.store(code, (*own, y, x), value)
