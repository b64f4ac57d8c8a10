"""Convolution as an implicit GEMM: im2col happens in the loads of the main loop.

m counts output pixels, n filters, and k taps and then channels. Each row of A is gathered from the
input as it streams, with zeros for the padding, so no matrix of patches is ever stored.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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
from layoutc.codegen.cuda.gemm.operand import GemmOperand
from layoutc.codegen.cuda.gemm.problem import Access, GemmProblem, MathInstruction
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import load, store, vector_along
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


@dataclass(frozen=True)
class CudaImplicitGemm(CudaGemm):
    """Takes any convolution, in any layout.

    With `repack`, a first launch copies the input channels-last, in whole vectors of the operands'
    dtype. That pays for a network's three input channels.
    """

    name = "implicit_gemm"
    ops = (Conv,)
    match = staticmethod(match_statistics)

    repack: int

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
        source, filters = data, channels_last(data.rank)
        if repack:
            source = _repacked(data, instruction)
            # A filter may be an odd number of vectors, so pairs of them share whole sectors.
            filters = Layout(filters.order, ((0, 2), (1, instruction.vector)))
        problem = _problem(conv, source, weights.with_layout(filters), instruction)
        kernel = cls.best(gpu, problem, int(repack), may_split=not op.statistics)

        memory = costs.cold(gpu, weights.nbytes)
        memory += costs.traffic(gpu, given.nbytes + epilogue_bytes(node))
        cost = kernel.gemm_cost(problem, memory) + statistics_cost(gpu, node)
        if repack:
            is_coalesced = Strides.of(data).is_contiguous(1) or data.shape[1] <= 8
            reading = data.nbytes * (1 if is_coalesced else costs.SCATTER)
            cost += costs.streaming(gpu, reading + source.nbytes)
        for result in options.types(node.types[0]):
            # Only along the channels are results stored in vectors.
            scalars = 0 if Strides.of(result).is_contiguous(1) else result.nbytes
            extras, results = epilogue_layouts(node, result.layout)
            layouts = [data.layout, filters, *extras]
            yield kernel.offer(layouts, results, cost + costs.traffic(gpu, scalars))

    def lower(self, op: Conv, routine: Routine) -> None:
        (data, weights, *_), result = routine.inputs, routine.outputs[0].type
        conv = ConvProblem.of(op, data.type, weights.type)
        instruction = MathInstruction.of(op, data.type, self.machine)
        if self.repack:
            data = _repack(routine, data, instruction)
        problem = _problem(conv, data.type, weights.type, instruction)
        channels, taps = data.type.shape[1] // op.groups, weights.type.shape[2:]
        # m follows the memory of whichever side neighbouring threads walk by rows.
        walked = data.type if problem.a_access is Access.ALONG_ROWS else result
        pixel_axes = [axis for axis in walked.layout.order if axis != 1]

        def operands(group: Expr) -> tuple[GemmOperand, GemmOperand]:
            def im2col(m: Expr, k: Expr) -> Index:
                pixel = unflatten(m, [result.shape[axis] for axis in pixel_axes])
                sample, *position = (pixel[pixel_axes.index(axis)] for axis in sorted(pixel_axes))
                *tap, channel = unflatten(k, [*taps, channels])
                return sample, group * channels + channel, *tap_index(conv.windows, position, tap)

            def filter(n: Expr, k: Expr) -> Index:
                *tap, channel = unflatten(k, [*taps, channels])
                return group * problem.n + n, channel, *tap

            return (
                GemmOperand(data, problem.m, problem.k, problem.a_access, im2col, conv.padded_axes),
                GemmOperand(weights, problem.n, problem.k, problem.b_access, filter),
            )

        epilogue = CudaEpilogue(op, routine, ceil_div(problem.m, self.tile_m), [pixel_axes, [1]])
        output = GemmOutput(
            epilogue,
            lambda group, m, n: (m, group * problem.n + n),
            is_row_major=Strides.of(result).is_contiguous(1),
        )
        write_gemm(self, routine, problem, operands, output)
        epilogue.finish()


def _problem(
    conv: ConvProblem, data: TensorType, weights: TensorType, instruction: MathInstruction
) -> GemmProblem:
    channels = data.shape[1] // conv.groups
    k = channels * math.prod(weights.shape[2:])
    a_access = Access.of(data, 1, channels, instruction)
    b_access = Access.of(weights, 1, channels, instruction)
    if b_access is Access.ALONG_ROWS:  # one channel, and many taps
        b_access = Access.ALONG_K
    m, n = conv.pixels, conv.group_outputs
    return GemmProblem(conv.groups, m, n, k, instruction, a_access, b_access)


def _repacked(data: TensorType, instruction: MathInstruction) -> TensorType:
    channels = ceil_div(data.shape[1], instruction.vector) * instruction.vector
    shape = replace_at(data.shape, 1, channels)
    return TensorType(instruction.dtypes.operand, shape, channels_last(data.rank))


def _repack(routine: Routine, data: View, instruction: MathInstruction) -> View:
    copy, width = routine.scratch(_repacked(data.type, instruction)), instruction.vector
    batch, channels, *image = copy.type.shape
    checked = [1] if channels > data.type.shape[1] else []
    with launch(routine) as code, code.items([batch, *image, channels // width]) as place:
        sample, *position, number = place
        vector = vector_along([sample, number * width, *position], 1, width)
        values = load(code, data, vector, constant(0, data.type.dtype), checked)
        store(code, copy, vector, converted(values, copy.type.dtype))
    return copy
