"""A conv or a dense layer as a GEMM over words, each of which holds a few neighbouring channels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from layoutc.codegen.common.epilogue import AxisGroups
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import ceil_div
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Layout, Node, Shape, TensorType
from layoutc.ops import Contraction, Convolution, Pad, Window
from layoutc.ops.axes import Pads, replace_at


@dataclass(frozen=True)
class WordProblem:
    """For each group, m counts the pixels or rows, n the filters, and k taps and then words."""

    op: Contraction
    data: TensorType
    weights: TensorType
    result: TensorType
    per_word: int

    @classmethod
    def of(cls, op: Contraction, operands: Node | Routine, per_word: int) -> WordProblem:
        data, weights, *_ = (operand.type for operand in operands.inputs)
        return cls(op, data, weights, operands.outputs[0].type, per_word)

    @property
    def channel_axis(self) -> int:
        """Of the data and of the result."""
        return self.op.channel_axes(self.data.rank)[1]

    @property
    def row_axes(self) -> list[int]:
        return [axis for axis in range(self.data.rank) if axis != self.channel_axis]

    @property
    def result_axes(self) -> AxisGroups:
        """Those that m and n span."""
        return [self.row_axes, [self.channel_axis]]

    @property
    def n_axis(self) -> int:
        """Of the weights, as `k_axes` are."""
        return self.op.channel_axes(self.data.rank)[0]

    @property
    def k_axes(self) -> tuple[int, ...]:
        return self.op.k_axes(self.data.rank)

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        return self.op.windows(self.weights.shape) if isinstance(self.op, Convolution) else ()

    @property
    def groups(self) -> int:
        return self.op.groups if isinstance(self.op, Convolution) else 1

    @property
    def padding(self) -> int:
        return self.op.padding if isinstance(self.op, Convolution) else 0

    @cached_property
    def m(self) -> int:
        return math.prod(self.result.shape[axis] for axis in self.row_axes)

    @property
    def n(self) -> int:
        return self.weights.shape[self.n_axis] // self.groups

    @property
    def channels(self) -> int:
        """Of one group."""
        return self.weights.shape[self.k_axes[-1]]

    @property
    def words(self) -> int:
        """Of one group, at one tap."""
        return ceil_div(self.channels, self.per_word)

    @property
    def taps(self) -> Shape:
        return tuple(window.size for window in self.windows)

    @cached_property
    def k(self) -> int:
        return math.prod(self.taps) * self.words

    @property
    def has_whole_words(self) -> bool:
        """Whether no word would hold channels of two groups."""
        return self.groups == 1 or self.channels % self.per_word == 0

    @cached_property
    def pads(self) -> Pads:
        """Of the data: its windows' padding, and the channels that fill up the last word."""
        spatial = [window.pads for window in self.windows]
        pads = (*[(0, 0)] * (self.data.rank - len(spatial)), *spatial)
        return replace_at(pads, self.channel_axis, (0, -self.channels % self.per_word))

    def packed(self, dtype: DType, storage: str = "") -> TensorType:
        """A padded copy of the data, with its channels last."""
        (padded,) = Pad(self.pads).infer([self.data])
        layout = Layout((*self.row_axes, self.channel_axis), storage=storage)
        return TensorType(dtype, padded.shape, layout)

    def has_words(self, data: TensorType, packed: TensorType) -> bool:
        """Whether the data lies in the words of a `packed` copy as it is."""
        is_alike = (data.dtype, data.layout.storage) == (packed.dtype, packed.layout.storage)
        is_whole = not data.layout.blocks and self.channels % self.per_word == 0
        return is_alike and is_whole and Strides.of(data).is_contiguous(self.channel_axis)

    def panels(self, width: int, storage: str = "") -> Layout:
        """The layout of weights in which k reads `width` filters from front to back."""
        inner = self.n_axis, *self.k_axes
        outer = (axis for axis in range(self.data.rank) if axis not in inner)
        blocks = (self.n_axis, width), (self.k_axes[-1], self.per_word)
        return Layout((*outer, *inner), blocks, storage)

    def filters(self, weights: View) -> View:
        """The weights by filter, taps and channel."""
        return weights.merged([[self.n_axis], *([axis] for axis in self.k_axes)])

    def patches(self, padded: View) -> View:
        """The data by row, taps and channel."""
        origins = taps = padded.strides
        for axis, window in enumerate(self.windows, 2):
            origins = origins.sampled(axis, self.result.shape[axis], window.stride)
            taps = taps.sampled(axis, window.size, window.dilation)
        rows, channels = origins.merged(self.result_axes).axes
        return replace(
            padded, strides=Strides((rows, *taps.axes[2:][: len(self.windows)], channels))
        )
