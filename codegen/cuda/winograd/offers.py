"""Where Winograd's algorithm is offered, and in which layouts."""

from collections.abc import Iterator

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import winograd_taps, with_transformed_weights
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gpu import Gpu, Precision
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.winograd.weight_transform import CudaWeightTransform
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import Conv, WinogradWeights
from layoutc.passes.selection import Candidate

# A layer of F(2×2) has twice the error of a direct conv on the same operands, and one of F(4×4) ten
# times. bfloat16's 8 bits have none to spare.
_TILES: dict[Precision, tuple[int, ...]] = {"fp32": (2, 4), "tf32": (2,), "fp16": (2,), "bf16": ()}


def exact_tiles(instruction: MathInstruction) -> tuple[int, ...]:
    """The tiles of a 3×3 filter that are exact enough for selection to choose by itself."""
    return _TILES[instruction.name] if instruction.is_supported else ()


def suits_winograd(op: Conv, node: Node, options: CudaLayoutOptions) -> bool:
    data, weights, *_ = node.inputs
    instruction = MathInstruction.of(op, data.type, options.machine)
    is_3x3 = winograd_taps(ConvProblem.of(op, data.type, weights.type)) == 3
    if not (options.choices.winograd and is_3x3 and op.groups == 1 and exact_tiles(instruction)):
        return False
    if weights.type.dtype is not instruction.dtypes.operand:  # filters are copied as they are
        return False
    if weights.constant is not None:
        return True
    # A transform at run time is in float32, and does not fill a last vector up with zeros.
    return instruction.dtypes.operand is DType.f32 and weights.shape[1] % instruction.vector == 0


def winograd_offers(
    kernel: CudaKernel,
    op: Conv,
    node: Node,
    options: CudaLayoutOptions,
    tile: int,
    packed: Layout,
    cost: float,
) -> Iterator[Candidate]:
    """The transformed weights lie `packed`, and `cost` holds with channels innermost."""
    gpu, (given, weights, *_) = options.machine, node.inputs
    transform = CudaWeightTransform(gpu)
    if weights.constant is None:
        cost += transform.cost(WinogradWeights(tile), weights.type)
    for data in options.types(given.type):
        for result in options.types(node.types[0]):
            extras, results = epilogue_layouts(node, result.layout)
            scatter = scatter_cost(gpu, data, axis=1) + scatter_cost(gpu, result, axis=1)
            layouts = [data.layout, weights.type.layout, *extras]
            candidate = kernel.offer(layouts, results, cost + scatter)
            yield with_transformed_weights(candidate, op, tile, transform.algorithm, packed)


def scatter_cost(gpu: Gpu, type: TensorType, axis: int) -> float:
    """What a transform pays if the axis that its threads spread along is not innermost."""
    is_coalesced = Strides.of(type).is_contiguous(axis)
    return 0 if is_coalesced else costs.traffic(gpu, 2 * costs.SCATTER * type.nbytes)
