"""Depthwise convolution, and any other that is too thin for a GEMM.

for each vector of outputs, or short strip of them:   a thread
    for each channel of the group, and tap:
        sums += data * weight                         in registers, straight from global memory
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.conv.statistics import match_statistics
from layoutc.codegen.common.epilogue import epilogue_layouts
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import CudaEpilogue, statistics_cost
from layoutc.codegen.cuda.kernel import CudaKernel, CudaLayoutOptions
from layoutc.codegen.cuda.loops.block import THREADS, Block, launch
from layoutc.codegen.cuda.loops.vectors import (
    Vector,
    load,
    reduce_vector,
    vector_along,
    vector_width,
    vectors,
)
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import SERIAL, UNROLLED, Expr, Index, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import Layout, Node
from layoutc.ops import Conv, Convolution, IntegerConv
from layoutc.passes.selection import Candidate

_LONGEST_UNROLLED_STRIP = 4


@dataclass(frozen=True)
class CudaDepthwise(CudaKernel):
    """With a `strip`, a thread takes a vector of channels along so many pixels, which share loads.

    Without one, it takes a vector along whichever axis the result has innermost.
    """

    name = "depthwise"
    ops = (Conv, IntegerConv)
    match = staticmethod(match_statistics)

    strip: int

    @classmethod
    def candidates(
        cls, op: Convolution, node: Node, options: CudaLayoutOptions
    ) -> Iterator[Candidate]:
        gpu, conv = options.machine, ConvProblem.of(op, *node.input_types[:2])
        result, width = conv.result, conv.result.shape[-1]
        for data in options.types(conv.data):
            weights, strip, per_tap = conv.weights.layout, 0, 8.0
            is_channels_last = Strides.of(data).is_contiguous(1)
            if is_channels_last:
                weights = Layout((*range(2, data.rank), 1, 0))
                fills_chip = result.size >= 16 * 4 * THREADS * gpu.multiprocessors
                strip = min(_LONGEST_UNROLLED_STRIP, width) if fills_chip else 1
                per_tap = 3 if conv.is_depthwise else 12
            if op.statistics:
                strip, per_tap = width, per_tap * (1 if is_channels_last else costs.SCATTER)
            instructions = result.size * conv.k * per_tap
            loads = ceil_div(conv.k, 16) * ceil_div(strip or 1, _LONGEST_UNROLLED_STRIP)
            cost = costs.streaming(gpu, costs.bytes_of(node), instructions, loads)
            extras, results = epilogue_layouts(node, data.layout)
            cost += statistics_cost(gpu, node)
            yield cls(gpu, strip).offer([data.layout, weights, *extras], results, cost)

    def lower(self, op: Convolution, routine: Routine) -> None:
        type = routine.outputs[0].type
        batch, _, *planes, width = type.shape
        strips = [batch, *planes, ceil_div(width, self.strip or 1)]
        epilogue = CudaEpilogue(op, routine, slots=math.prod(strips))
        with launch(routine) as code:
            own = self._vectors(code, epilogue, strips) if self.strip else vectors(code, type)
            for vector in own:
                epilogue.store(code, vector, _sums(code, op, routine, vector))
        epilogue.finish()

    def _vectors(self, code: Block, epilogue: CudaEpilogue, strips: list[int]) -> Iterator[Vector]:
        type = epilogue.result.type
        lanes = vector_width(type.dtype, type.shape[1])
        kind = UNROLLED if self.strip <= _LONGEST_UNROLLED_STRIP else SERIAL
        with code.items([math.prod(strips), type.shape[1] // lanes]) as (slot, number):
            (sample, *plane, strip), first = unflatten(slot, strips), number * lanes
            with (
                epilogue.gathering_statistics(code, slot, [first + lane for lane in range(lanes)]),
                code.loop(self.strip, kind=kind) as step,
                code.when(strip * self.strip + step < type.shape[-1]),
            ):
                yield vector_along([sample, first, *plane, strip * self.strip + step], 1, lanes)


def _sums(code: Block, op: Convolution, routine: Routine, vector: Vector) -> list[Expr]:
    data, weights, *_ = routine.inputs
    conv, dtype = ConvProblem.of(op, data.type, weights.type), op.dtypes(data.type).accumulator
    fill = constant(op.padding, data.type.dtype)

    def terms(k: Index) -> list[Expr]:
        sources = [conv.data_index(output, k) for output in vector]
        seen = converted(load(code, data, sources, fill, conv.padded_axes), dtype)
        filters = converted(load(code, weights, [[output[1], *k] for output in vector]), dtype)
        return [x * w for x, w in zip(seen, filters, strict=True)]

    return reduce_vector(code, dtype, len(vector), weights.type.shape[1:], terms)
