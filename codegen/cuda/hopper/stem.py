"""Making an image of very few channels fit a tensor map, whose pixels are whole 16-byte vectors.

A first launch does im2col along the image's rows only: each result's column gets the taps of one
row of its window as channels. A 7×7 conv of 3 channels becomes a 7×1 conv of 24.
"""

from dataclasses import replace

from tvm import tirx

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.loops.vectors import store, vector_along
from layoutc.codegen.kernel.layout_options import channels_last
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.formulas import constant, converted
from layoutc.codegen.tir.view import View
from layoutc.ir import Layout, TensorType
from layoutc.ops import Window


def folded(conv: ConvProblem, instruction: MathInstruction) -> ConvProblem:
    """The conv that is left. Its channels count vectors of taps, then channels, then their taps."""
    (batch, channels, *image, _), (filters, _, *taps, width) = conv.data.shape, conv.weights.shape
    channels *= ceil_div(width, instruction.vector) * instruction.vector
    shape = batch, channels, *image, conv.result.shape[-1]
    return replace(
        conv,
        data=TensorType.plain(instruction.dtypes.operand, shape),
        weights=conv.weights.with_shape((filters, channels, *taps, 1)),
        windows=(*conv.windows[:-1], Window()),
    )


def folded_filters(rank: int, instruction: MathInstruction) -> Layout:
    """In which constant weights lie as those of the folded conv do, filled up with zeros."""
    return Layout(channels_last(rank).order, ((rank - 1, instruction.vector),))


def fold_image(
    routine: Routine, data: View, conv: ConvProblem, instruction: MathInstruction
) -> View:
    type, window, width = folded(conv, instruction).data, conv.windows[-1], instruction.vector
    copy = routine.scratch(type.with_layout(channels_last(type.rank)))
    (batch, _, *image), channels = type.shape, conv.group_inputs
    extents = batch, *image, ceil_div(window.size, width), channels
    with launch(routine) as code, code.items(extents) as (sample, *rows, column, number, channel):
        zero, values = constant(0, data.type.dtype), []
        for lane in range(width):
            tap = code.index(number * width + lane)
            index = sample, channel, *rows, *tap_index([window], [column], [tap])
            # A weight of zero would not cancel an infinity beyond the window.
            is_present = tirx.all(tap < window.size, *data.inside(index, [type.rank - 1]))
            values.append(code.let(tirx.if_then_else(is_present, data[index], zero)))
        first = sample, (number * channels + channel) * width, *rows, column
        store(code, copy, vector_along(first, 1, width), converted(values, type.dtype))
    return copy
