"""Convolution with a thread for each pack of outputs: depthwise, or too thin for a tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layoutc.codegen.common.conv_problem import Geometry
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cuda import costs
from layoutc.codegen.cuda.gemm.epilogue import Epilogue, statistics_cost
from layoutc.codegen.cuda.gpu import CudaKernel, CudaMenu
from layoutc.codegen.cuda.loops.block import THREADS, Block, launch
from layoutc.codegen.cuda.loops.vectors import (
    Index,
    Pack,
    load,
    pack_along,
    pack_width,
    packs,
    reduce_pack,
)
from layoutc.codegen.kernel.layout_options import epilogue_layouts
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import SERIAL, UNROLLED, Expr, ceil_div, unflatten
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import Layout, Node
from layoutc.ops import Conv
from layoutc.passes.selection import Candidate

_LONGEST_UNROLLED_STRIP = 4


@dataclass(frozen=True)
class Sliding(CudaKernel):
    """With a `strip`, a thread takes a pack of channels along so many pixels, which share loads.

    Without one, it takes a pack along whichever axis the result has innermost.
    """

    name = "sliding"
    ops = (Conv,)

    strip: int

    @classmethod
    def candidates(cls, op: Conv, node: Node, menu: CudaMenu) -> Iterator[Candidate]:
        gpu, geometry = menu.machine, Geometry.of(op, *node.input_types[:2])
        is_depthwise = geometry.group_inputs == geometry.group_outputs == 1
        result, width = geometry.result, geometry.result.shape[-1]
        for data in menu.types(geometry.data):
            weights, strip, per_tap = geometry.weights.layout, 0, 8.0
            if is_channels_last := Strides.of(data).is_contiguous(1):
                weights = Layout((*range(2, data.rank), 1, 0))
                fills_chip = result.size >= 16 * 4 * THREADS * gpu.multiprocessors
                strip = min(_LONGEST_UNROLLED_STRIP, width) if fills_chip else 1
                per_tap = 3 if is_depthwise else 12
            if op.statistics:
                strip, per_tap = width, per_tap * (1 if is_channels_last else costs.SCATTER)
            instructions = result.size * geometry.depth * per_tap
            loads = ceil_div(geometry.depth, 16) * ceil_div(strip or 1, _LONGEST_UNROLLED_STRIP)
            cost = costs.streaming(gpu, costs.bytes_of(node), instructions, loads)
            extras, results = epilogue_layouts(node, data.layout)
            cost += statistics_cost(gpu, node)
            yield cls(gpu, strip).offer([data.layout, weights, *extras], results, cost)

    def lower(self, op: Conv, routine: Routine) -> None:
        type = routine.outputs[0].type
        batch, _, *planes, width = type.shape
        strips = [batch, *planes, ceil_div(width, self.strip or 1)]
        epilogue = Epilogue(op, routine, slots=math.prod(strips))
        with launch(routine) as code:
            for pack in self._packs(code, epilogue, strips) if self.strip else packs(code, type):
                epilogue.store(code, pack, _sums(code, op, routine, pack))
        epilogue.finish()

    def _packs(self, code: Block, epilogue: Epilogue, strips: list[int]) -> Iterator[Pack]:
        type = epilogue.result.type
        lanes = pack_width(type.dtype, type.shape[1])
        kind = UNROLLED if self.strip <= _LONGEST_UNROLLED_STRIP else SERIAL
        with code.items([math.prod(strips), type.shape[1] // lanes]) as (slot, number):
            (sample, *plane, strip), first = unflatten(slot, strips), number * lanes
            with (
                epilogue.tallying(code, slot, [first + lane for lane in range(lanes)]),
                code.loop(self.strip, kind=kind) as step,
                code.when(strip * self.strip + step < type.shape[-1]),
            ):
                yield pack_along([sample, first, *plane, strip * self.strip + step], 1, lanes)


def _sums(code: Block, op: Conv, routine: Routine, pack: Pack) -> list[Expr]:
    data, weights, *_ = routine.inputs
    geometry, dtype = Geometry.of(op, data.type, weights.type), op.sum_dtype(data.type)
    checked = [axis for axis, pads in enumerate(geometry.pads) if any(pads)]

    def terms(at: Index) -> list[Expr]:
        channel, *tap = at
        sources = [
            [
                sample,
                channel + (filter // geometry.group_outputs * geometry.group_inputs),
                *tap_index(geometry.windows, position, tap),
            ]
            for sample, filter, *position in pack
        ]
        seen = converted(load(code, data, sources, constant(0, data.type.dtype), checked), dtype)
        factors = converted(load(code, weights, [[index[1], *at] for index in pack]), dtype)
        return [a * b for a, b in zip(seen, factors, strict=True)]

    return reduce_pack(code, dtype, len(pack), weights.type.shape[1:], terms)
