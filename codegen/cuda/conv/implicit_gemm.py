"""Convolution as an implicit GEMM: im2col happens in the loads of the main loop.

m counts output pixels, n filters, and k taps and then channels. Each row of A is gathered from the
input as it streams, with zeros for the padding, so no matrix of patches is ever stored.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.base import CudaGemm
from layoutc.codegen.cuda.gemm.epilogue import (
    CudaEpilogue,
    GemmOutput,
    epilogue_bytes,
    statistics_cost,
)
from layoutc.codegen.cuda.gemm.main_loop import write_gemm
from layoutc.codegen.cuda.gemm.operand import GemmOperand, tap_and_channel
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction, filled_up
from layoutc.codegen.cuda.gemm.rounding import can_be_rounded, with_rounded_weights
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, store, vector_along, vector_width
from layoutc.codegen.kernel.layout_options import channels_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ops import Conv
from layoutc.ops.axes import replace_at
from layoutc.passes.selection import Candidate

_FEW_CHANNELS = 4  # an image's are filled up to so many, even if that is only half a vector


@dataclass(frozen=True)
class CudaImplicitGemm(CudaGemm):
    """Takes any convolution, in any layout.

    With `repack`, a first launch copies the input channels-last, in the operands' dtype and with
    the channels filled up as the weights' are. That pays for a network's three input channels.
    The weights may come `rounded` to TF32.
    """

    name = "implicit_gemm"
    ops = (Conv,)
    match = staticmethod(match_statistics)

    repack: int
    rounded: int = 0

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        given, weights, *_ = node.input_types
        instruction = MathInstruction.of(op, given, options.machine)
        if not instruction.is_supported:
            return
        for data in options.types(given):
            yield from cls._offers(op, node, options, data, repack=False)
            has_vectors = Access.of(data, 1, weights.shape[1], instruction) is Access.VECTORS
            if not has_vectors and op.groups == 1 and node.inputs[1].constant is not None:
                yield from cls._offers(op, node, options, data, repack=True)

    @classmethod
    def _offers(
        cls, op: Conv, node: Node, options: CudaLayoutOptions, data: TensorType, repack: bool
    ) -> Iterator[Candidate]:
        gpu, (given, weights, *_) = options.machine, node.input_types
        conv, instruction = ConvProblem.of(op, given, weights), MathInstruction.of(op, given, gpu)
        filters = weights.with_layout(_filter_layout(op, node, instruction, repack))
        source = _repacked(data, _filled(filters), instruction) if repack else data
        problem = _problem(op, conv, source, _filled(filters), instruction)

        memory = costs.cold(gpu, weights.nbytes)
        memory += costs.traffic(gpu, given.nbytes + epilogue_bytes(node))
        besides = statistics_cost(gpu, node)
        if repack:
            is_coalesced = Strides.of(data).is_contiguous(1) or data.shape[1] <= 8
            reading = data.nbytes * (1 if is_coalesced else costs.SCATTER)
            besides += costs.streaming(gpu, reading + source.nbytes)
        rounded = can_be_rounded(node.inputs[1], instruction)
        for kernel in cls.shortlist(options, problem, int(repack), int(rounded)):
            cost = kernel.gemm_cost(problem, memory) + besides
            for result in options.types(node.types[0]):
                # Only along the channels are results stored in vectors.
                scalars = 0 if Strides.of(result).is_contiguous(1) else result.nbytes
                extras, results = epilogue_layouts(node, result.layout)
                layouts = [data.layout, filters.layout, *extras]
                candidate = kernel.offer(layouts, results, cost + costs.traffic(gpu, scalars))
                yield with_rounded_weights(candidate) if rounded else candidate

    def lower(self, op: Conv, routine: Routine) -> None:
        (data, weights, *_), result = routine.inputs, routine.outputs[0].type
        conv = ConvProblem.of(op, data.type, weights.type)
        instruction = MathInstruction.of(op, data.type, self.machine)
        if self.repack:
            filled = _filled(weights.type)
            weights = replace(weights, type=filled, strides=Strides.of(filled))
            data = _repack(routine, data, _repacked(data.type, filled, instruction))
        problem = _problem(op, conv, data.type, weights.type, instruction)
        problem = replace(problem, is_b_rounded=bool(self.rounded))
        channels, taps = data.type.shape[1] // op.groups, weights.type.shape[2:]
        filters = weights.merged([[0], [*range(2, result.rank), 1]])
        # m follows the memory of whichever side neighbouring threads walk by rows.
        walked = data.type if problem.a_access.is_transposed else result
        pixel_axes = [axis for axis in walked.layout.order if axis != 1]

        def operands(group: Expr) -> tuple[GemmOperand, GemmOperand]:
            def im2col(m: Expr, k: Expr) -> Index:
                pixel = unflatten(m, [result.shape[axis] for axis in pixel_axes])
                sample, *position = (pixel[pixel_axes.index(axis)] for axis in sorted(pixel_axes))
                tap, channel = tap_and_channel(k, taps, channels)
                return sample, group * channels + channel, *tap_index(conv.windows, position, tap)

            def filter(n: Expr, k: Expr) -> Index:
                return group * problem.n + n, k

            k, padded = problem.k, conv.padded_axes
            return (
                GemmOperand(data, problem.m, k, problem.a_access, im2col, padded, taps),
                GemmOperand(filters, problem.n, k, problem.b_access, filter),
            )

        slabs = ceil_div(problem.m, self.tiling(problem).slab)
        epilogue = CudaEpilogue(op, routine, slabs, [pixel_axes, [1]])
        output = GemmOutput(
            epilogue,
            lambda group, m, n: (m, group * problem.n + n),
            is_row_major=Strides.of(result).is_contiguous(1),
        )
        write_gemm(self, routine, problem, operands, output)
        epilogue.finish()


def _filter_layout(op: Conv, node: Node, instruction: MathInstruction, repack: bool) -> Layout:
    """Tensor cores want k innermost, and FMAs the filters."""
    weights = node.inputs[1]
    (filters, channels, *_), rank = weights.type.shape, weights.type.rank
    if repack:
        # A filter may be an odd number of vectors, so pairs of them share whole sectors.
        width = _FEW_CHANNELS if channels <= _FEW_CHANNELS else instruction.vector
        return Layout(channels_last(rank).order, ((0, 2), (1, width)))
    has_vectors = op.groups == 1 or filters // op.groups % instruction.vector == 0
    if instruction.tensor_cores or weights.constant is None or not has_vectors:
        return channels_last(rank)
    return Layout((*range(2, rank), 1, 0), ((0, instruction.vector),))


def _problem(
    op: Conv, conv: ConvProblem, data: TensorType, weights: TensorType, instruction: MathInstruction
) -> GemmProblem:
    channels, taps = data.shape[1] // conv.groups, math.prod(weights.shape[2:])
    m, n = conv.pixels, conv.group_outputs
    a_access = Access.of(data, 1, channels, instruction)
    # Neighbouring samples are neighbours at every tap, but pixels only if there is no window.
    is_pointwise = taps == 1 and all(x.stride == 1 and x.pads == (0, 0) for x in conv.windows)
    if a_access is Access.ALONG_ROWS and (is_pointwise or data.layout.order[-1] == 0):
        axes = [axis for axis in data.layout.order if axis != 1] if is_pointwise else [0]
        a_access = Access.along_rows(data, axes, m, instruction)
    b_access = Access.of(weights, 1, channels, instruction)
    if weights.layout.order[-1] == 0:
        run = filled_up(weights, 0, n) if conv.groups == 1 else n
        b_access = Access.along_rows(weights, [0], run, instruction)
    elif b_access is Access.ALONG_ROWS:  # one channel, and many taps
        b_access = Access.ALONG_K
    problem = GemmProblem(conv.groups, m, n, channels * taps, instruction, a_access, b_access)
    return replace(problem, has_statistics=op.statistics)


def _filled(weights: TensorType) -> TensorType:
    """With the zeros that fill up its last block of channels."""
    shape = replace_at(weights.shape, 1, filled_up(weights, 1, weights.shape[1]))
    return replace(weights, shape=shape)


def _repacked(data: TensorType, weights: TensorType, instruction: MathInstruction) -> TensorType:
    shape = replace_at(data.shape, 1, weights.shape[1])
    return TensorType(instruction.dtypes.operand, shape, channels_last(data.rank))


def _repack(routine: Routine, data: View, type: TensorType) -> View:
    copy, width = routine.scratch(type), vector_width(type.dtype, type.shape[1])
    batch, channels, *image = copy.type.shape
    checked = [1] if channels > data.type.shape[1] else []
    with launch(routine) as code, code.items([batch, *image, channels // width]) as place:
        sample, *position, number = place
        vector = vector_along([sample, number * width, *position], 1, width)
        values = load(code, data, vector, constant(0, data.type.dtype), checked)
        store(code, copy, vector, converted(values, copy.type.dtype))
    return copy
