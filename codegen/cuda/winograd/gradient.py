"""The gradient of 3×3 filters, by Winograd's algorithm transposed, in four launches.

    V = Bᵀ d B      a thread for each tile and one or two channels
    W = A dy Aᵀ     a thread for each tile and one or two filters
    M = Vᵀ × W      the multistage GEMM at each position. Its k counts the tiles, so it is split
    dg = Gᵀ M G     a thread for each channel and filter, straight into the epilogue

`ExpandGradients` has written the gradient as a conv over the batch, of the data [C, N, H, W] by the
result's gradient [K, N, H', W'], which gives [C, K, 3, 3]. Any conv of that form is taken.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.winograd import WinogradProblem
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, GemmOutput, epilogue_bytes
from layoutc.codegen.cuda.gemm.main_loop import write_gemm
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction
from layoutc.codegen.cuda.gpu import MAX_ELEMENTS
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import Block, launch
from layoutc.codegen.cuda.winograd.offers import exact_tiles, scatter_cost
from layoutc.codegen.cuda.winograd.planes import TRANSFORM_THREADS, fill_planes, transform_data
from layoutc.codegen.cuda.winograd.transforms import TileVectors, read_square, transform_tile
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index, ceil_div
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Node, TensorType
from layoutc.ir.binding import symbols_in
from layoutc.ops import Conv
from layoutc.ops.winograd import Matrix
from layoutc.passes.selection import Candidate

_TAPS = 3


@dataclass(frozen=True)
class CudaWinogradGradient(CudaGemm):
    """m counts channels, n filters, and k the tiles of `tile` by `tile` outputs."""

    name = "winograd_gradient"
    ops = (Conv,)
    is_symbolic = True  # to decline run-time sizes, of which only some would give 3×3

    tile: int

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        if symbols_in(node) or not (options.choices.winograd and _is_filter_gradient(op, node)):
            return
        gpu, (data, gradient, *_) = options.machine, node.input_types
        instruction = MathInstruction.of(op, data, gpu)
        for tile in exact_tiles(instruction):
            gemm = _gemm(_forward(op, data, gradient, tile), instruction)
            if any(type.size > MAX_ELEMENTS for type in _scratch_types(gemm)):
                continue
            inputs, outputs, sums = (type.nbytes for type in _scratch_types(gemm))
            transforms = costs.streaming(gpu, data.nbytes + inputs, serial_loads=2)
            transforms += costs.streaming(gpu, gradient.nbytes + outputs, serial_loads=2)
            transforms += costs.streaming(gpu, sums + epilogue_bytes(node), serial_loads=2)
            for kernel in cls.shortlist(options, gemm, tile):
                cost = kernel.gemm_cost(gemm, costs.traffic(gpu, inputs + outputs + sums))
                yield from kernel._offers(node, options, cost + transforms)

    def _offers(self, node: Node, options: CudaLayoutOptions, cost: float) -> Iterator[Candidate]:
        gpu, types = self.machine, (*node.input_types[:2], node.types[0])
        for data, gradient, result in itertools.product(*map(options.types, types)):
            extras, results = epilogue_layouts(node, result.layout)
            scatter = scatter_cost(gpu, data, axis=0) + scatter_cost(gpu, gradient, axis=0)
            scatter += scatter_cost(gpu, result, axis=1)
            yield self.offer([data.layout, gradient.layout, *extras], results, cost + scatter)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, gradient, *_ = routine.inputs
        problem = _forward(op, data.type, gradient.type, self.tile)
        gemm = _gemm(problem, MathInstruction.of(op, data.type, self.machine))
        inputs, outputs, sums = map(routine.scratch, _scratch_types(gemm))

        def transformed(code: Block, corner: Index, filter: Expr, width: int) -> TileVectors:
            sample, y, x = corner
            seen = read_square(code, _by_sample(gradient), (sample, filter, y, x), self.tile, width)
            return transform_tile(code, _transposed(problem.matrices.output), seen)

        def operands(position: Expr) -> tuple[GemmOperand, GemmOperand]:
            def locate(row: Expr, k: Expr) -> Index:
                return position, k, row

            return (
                GemmOperand(inputs, gemm.m, gemm.k, gemm.a_access, locate),
                GemmOperand(outputs, gemm.n, gemm.k, gemm.b_access, locate),
            )

        transform_data(routine, problem, _by_sample(data), inputs)
        fill_planes(routine, problem, outputs, transformed)
        write_gemm(self, routine, gemm, operands, GemmOutput(sums))
        _transform_sums(routine, problem, sums, CudaEpilogue(op, routine))


def _is_filter_gradient(op: Conv, node: Node) -> bool:
    data, gradient, *_ = node.inputs
    is_plain = op.strides == op.dilations == (1, 1) and op.groups == 1 and not op.statistics
    return (
        is_plain
        and node.types[0].shape[2:] == (_TAPS, _TAPS)
        and gradient.constant is None
        and 0 not in (*data.shape, *gradient.shape)
        and op.dtypes(data.type).operand is DType.f32
    )


def _forward(op: Conv, data: TensorType, gradient: TensorType, tile: int) -> WinogradProblem:
    """The conv whose gradient this is."""
    channels, batch, *image = data.shape
    filters = data.with_shape((gradient.shape[0], channels, _TAPS, _TAPS))
    conv = ConvProblem.of(op, data.with_shape((batch, channels, *image)), filters)
    return WinogradProblem(conv, tile)


def _gemm(problem: WinogradProblem, instruction: MathInstruction) -> GemmProblem:
    """Channels and filters lie side by side, and are filled up to whole vectors."""
    conv, vector, access = problem.conv, instruction.vector, Access.ROW_VECTORS
    m, n = (ceil_div(x, vector) * vector for x in (conv.group_inputs, conv.group_outputs))
    return GemmProblem(problem.positions, m, n, problem.tiles, instruction, access, access)


def _scratch_types(gemm: GemmProblem) -> list[TensorType]:
    """Of V, W and M."""
    matrices = (gemm.k, gemm.m), (gemm.k, gemm.n), (gemm.m, gemm.n)
    return [TensorType.plain(DType.f32, (gemm.batch, *matrix)) for matrix in matrices]


def _transform_sums(
    routine: Routine, problem: WinogradProblem, sums: View, epilogue: CudaEpilogue
) -> None:
    pairs = problem.conv.group_inputs, problem.conv.group_outputs
    with launch(routine, TRANSFORM_THREADS) as code, code.items(pairs) as pair:
        tile = [[code.let(sums[position, *pair])] for position in range(problem.positions)]
        taps = transform_tile(code, _transposed(problem.matrices.weights), tile)
        for at, values in enumerate(taps):
            epilogue.store(code, [(*pair, *divmod(at, _TAPS))], values)


def _by_sample(images: View) -> View:
    """[C, N, H, W] as [N, C, H, W]."""
    channels, batch, *image = images.type.shape
    swapped = images.merged([[1], [0], [2], [3]])
    return replace(swapped, type=images.type.with_shape((batch, channels, *image)))


def _transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]
