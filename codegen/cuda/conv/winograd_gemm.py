"""The batched GEMM within both of the GPU's Winograd kernels, and the layouts that they offer."""

from collections.abc import Iterator

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import (
    WinogradProblem,
    winograd_taps,
    with_transformed_weights,
)
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.conv.weight_transform import CudaWeightTransform
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.tir.builder import Expr, ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import Conv, WinogradWeights
from layoutc.passes.selection import Candidate


def suits_winograd(op: Conv, node: Node, options: CudaLayoutOptions) -> bool:
    data, weights, *_ = node.inputs
    instruction = MathInstruction.of(op, data.type, options.machine)
    is_3x3 = winograd_taps(ConvProblem.of(op, data.type, weights.type)) == 3
    if not (options.choices.winograd and is_3x3 and op.groups == 1 and instruction.is_supported):
        return False
    if weights.constant is not None:
        return True
    # A transform at run time is in float32, and does not fill a last vector up with zeros.
    return instruction.dtypes.operand is DType.f32 and weights.shape[1] % instruction.vector == 0


def winograd_offers(
    kernel: CudaKernel, op: Conv, node: Node, options: CudaLayoutOptions, tile: int, cost: float
) -> Iterator[Candidate]:
    """`cost` holds with channels innermost, since that is where a transform's threads spread."""
    gpu, (given, weights, *_) = options.machine, node.inputs
    transform = CudaWeightTransform(gpu)
    packed = Layout((2, 3, 0, 1), ((1, MathInstruction.of(op, given.type, gpu).vector),))
    if weights.constant is None:
        cost += transform.cost(WinogradWeights(tile), weights.type)

    def scatter(type: TensorType) -> float:
        is_coalesced = Strides.of(type).is_contiguous(1)
        return 0 if is_coalesced else costs.traffic(gpu, 2 * costs.SCATTER * type.nbytes)

    for data in options.types(given.type):
        for result in options.types(node.types[0]):
            extras, results = epilogue_layouts(node, result.layout)
            layouts = [data.layout, weights.type.layout, *extras]
            candidate = kernel.offer(layouts, results, cost + scatter(data) + scatter(result))
            yield with_transformed_weights(candidate, op, tile, transform.algorithm, packed)


def gemm_of(problem: WinogradProblem, instruction: MathInstruction) -> GemmProblem:
    """A matrix for each position of a tile, with the channels filled up to whole vectors."""
    k = ceil_div(problem.conv.group_inputs, instruction.vector) * instruction.vector
    return GemmProblem(problem.positions, problem.tiles, problem.conv.group_outputs, k, instruction)


def filters_at(weights: View, gemm: GemmProblem, position: Expr) -> GemmOperand:
    """B at one position."""
    side = weights.type.shape[-1]
    y, x = position // side, position % side
    return GemmOperand(weights, gemm.n, gemm.k, Access.VECTORS, lambda n, k: (n, k, y, x))
