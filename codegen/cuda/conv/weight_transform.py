"""Winograd's transform of weights that are computed at run time."""

from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.winograd import product
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.kernel.routine import Routine
from layoutc.ir import Node, TensorType
from layoutc.ops import WinogradWeights
from layoutc.ops.winograd import transforms
from layoutc.passes.selection import Candidate


@dataclass(frozen=True)
class WeightTransform(CudaKernel):
    """A thread takes one filter's one channel."""

    name = "weight_transform"
    ops = ()

    @classmethod
    def candidates(cls, op: WinogradWeights, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        """None: it runs only to prepare a convolution's weights."""
        yield from ()

    def cost(self, op: WinogradWeights, weights: TensorType) -> float:
        return costs.streaming(self.machine, weights.nbytes + op.infer([weights])[0].nbytes)

    def lower(self, op: WinogradWeights, routine: Routine) -> None:
        (weights,), (result,) = routine.inputs, routine.outputs
        *channels, _, taps = weights.type.shape
        matrix = transforms(op.tile, taps).weights
        with launch(routine) as code, code.items(channels) as own:
            columns = [
                product(code, matrix, [code.let(weights[*own, y, x]) for y in range(taps)])
                for x in range(taps)
            ]
            for y, row in enumerate(zip(*columns, strict=True)):
                for x, value in enumerate(product(code, matrix, list(map(code.let, row)))):
                    result.store(code, (*own, y, x), value)
