"""Convolution by wgmma, as an implicit GEMM whose im2col the tensor map does.

m counts output pixels, n filters, and k taps and then channels. A k-block of A is one tap of a
tile's windows, which the hardware walks over rows and images with the stride, filling in zeros for
the padding. The image and the filters lie with their channels last.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, epilogue_bytes, statistics_cost
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.gpu import Gpu
from layoutc.codegen.cuda.hopper.base import CudaWgmma, WgmmaProblem, has_wgmma_for
from layoutc.codegen.cuda.hopper.epilogue import TileOutput
from layoutc.codegen.cuda.hopper.operand import TmaOperand, fits_im2col
from layoutc.codegen.cuda.hopper.pipeline import write_pipeline
from layoutc.codegen.cuda.hopper.stem import fold_image, folded, folded_filters
from layoutc.codegen.cuda.kernel import CudaLayoutOptions
from layoutc.codegen.kernel.layout_options import channels_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Expr, Index, ceil_div, unflatten
from layoutc.codegen.tir.strides import same_memory
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, Node, TensorType
from layoutc.ir.sizes import is_zero_with
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate

_MOST_FOLDED_CHANNELS = 8


@dataclass(frozen=True)
class CudaWgmmaConv(CudaWgmma):
    """Takes channels in whole vectors, or with groups in whole k-blocks.

    With `fold`, a first launch makes channels of the taps along the last axis, for a stem.
    """

    name = "wgmma_conv"
    ops = (Conv,)
    match = staticmethod(match_statistics)

    fold: int

    @classmethod
    def may_offer(cls, node: Node, machine: Gpu) -> bool:
        op, (data, weights, *_) = node.op, node.input_types
        assert isinstance(op, Conv)
        instruction = MathInstruction.of(op, data, machine)
        return (
            has_wgmma_for(machine, instruction)
            and weights.dtype is instruction.dtypes.operand
            and weights.size > 0
            and fits_im2col(op.windows(weights.shape))
            # An empty image has no tensor map, but its padding may give results.
            and all(map(is_zero_with, data.shape[2:], node.outputs[0].shape[2:]))
        )

    @classmethod
    def candidates(cls, op: Conv, node: Node, options: CudaLayoutOptions) -> Iterator[Candidate]:
        gpu, (data, weights, *_) = options.machine, node.input_types
        conv, instruction = ConvProblem.of(op, data, weights), MathInstruction.of(op, data, gpu)
        problem, last = _problem(conv, instruction), channels_last(data.rank)
        # Past a group's channels a k-block would hold the next group's, and not zeros.
        unit = instruction.vector if op.groups == 1 else problem.block_k
        is_ready = data.dtype is instruction.dtypes.operand and conv.group_inputs % unit == 0
        if is_ready and _is_allowed(options, data, last):
            yield from cls._offers(node, options, problem, [last, last], data.nbytes)
        is_stem = op.groups == 1 and conv.group_inputs <= _MOST_FOLDED_CHANNELS
        if is_stem and node.inputs[1].constant is not None:
            conv, filters = folded(conv, instruction), folded_filters(data.rank, instruction)
            problem, nbytes = _problem(conv, instruction), conv.data.nbytes
            folding = costs.streaming(gpu, data.nbytes + nbytes)
            for layout in options.layouts(data):
                yield from cls._offers(node, options, problem, [layout, filters], nbytes, folding)

    @classmethod
    def _offers(
        cls,
        node: Node,
        options: CudaLayoutOptions,
        problem: WgmmaProblem,
        operands: list[Layout],
        image_bytes: int,
        folding: float = 0,
    ) -> Iterator[Candidate]:
        gpu, result = options.machine, node.types[0]
        memory = costs.cold(gpu, node.input_types[1].nbytes)
        memory += costs.traffic(gpu, image_bytes + epilogue_bytes(node))
        surcharges = {channels_last(result.rank): 0.0}
        if not node.types[1:]:  # channels first, in which results are stored one by one
            surcharges[Layout.plain(result.rank)] = costs.traffic(
                gpu, costs.SCATTER * result.nbytes
            )
        for kernel in cls.shortlist(options, problem, int(folding > 0)):
            cost = folding + kernel.pipeline_cost(problem, memory) + statistics_cost(gpu, node)
            for layout, surcharge in surcharges.items():
                if _is_allowed(options, result, layout):
                    extras, results = epilogue_layouts(node, layout)
                    yield kernel.offer([*operands, *extras], results, cost + surcharge)

    def lower(self, op: Conv, routine: Routine) -> None:
        data, weights, *_ = routine.inputs
        conv = ConvProblem.of(op, data.type, weights.type)
        instruction = MathInstruction.of(op, data.type, self.machine)
        if self.fold:
            data, conv = fold_image(routine, data, conv, instruction), folded(conv, instruction)
        problem = _problem(conv, instruction)
        a, b = self._image(routine, data, conv, problem), self._filters(routine, conv, problem)
        slots = ceil_div(problem.m, self.tile_m) * self.tile_warps
        epilogue = CudaEpilogue(op, routine, slots, [[0, *range(2, data.type.rank)], [1]])
        output = TileOutput(epilogue, lambda group, m, n: (m, group * problem.n + n))
        write_pipeline(self, routine, problem, (a, b), output)
        epilogue.finish()

    def _image(
        self, routine: Routine, data: View, conv: ConvProblem, problem: WgmmaProblem
    ) -> TmaOperand:
        (batch, _, *image), windows = conv.result.shape, conv.windows

        def pixel_of_matrix(group: Expr, m: Expr, k_block: Expr) -> Index:
            return group * problem.channels + k_block * problem.block_k, m

        def tap_of_window(group: Expr, m: Expr, k_block: Expr) -> Index:
            sample, *position = unflatten(m, [batch, *image])
            *tap, run = unflatten(k_block, [*conv.weights.shape[2:], problem.run_blocks])
            corner = tap_index(windows, position, [0] * len(windows))
            offsets = [at * window.dilation for at, window in zip(tap, windows, strict=True)]
            channel = group * problem.channels + run * problem.block_k
            return channel, *reversed(corner), sample, *reversed(offsets)

        if conv.is_pointwise:
            extents = data.type.shape[1], problem.m
            return TmaOperand.tiled(routine, data, extents, [self.tile_m], pixel_of_matrix)
        return TmaOperand.im2col(routine, data, windows, self.tile_m, tap_of_window)

    def _filters(self, routine: Routine, conv: ConvProblem, problem: WgmmaProblem) -> TmaOperand:
        def locate(group: Expr, n: Expr, k_block: Expr) -> Index:
            tap, run = unflatten(k_block, [problem.taps, problem.run_blocks])
            return run * problem.block_k, tap, group * problem.n + n

        extents = problem.channels, problem.taps, conv.weights.shape[0]
        return TmaOperand.tiled(routine, routine.inputs[1], extents, (1, self.tile_n), locate)


def _problem(conv: ConvProblem, instruction: MathInstruction) -> WgmmaProblem:
    m, n, taps = conv.pixels, conv.group_outputs, math.prod(conv.weights.shape[2:])
    return WgmmaProblem(conv.groups, m, n, conv.group_inputs, taps, instruction)


def _is_allowed(options: CudaLayoutOptions, type: TensorType, layout: Layout) -> bool:
    """Whether the user's limits leave this layout, or one that lies alike."""
    return any(same_memory(x, type.with_layout(layout)) for x in options.types(type))
