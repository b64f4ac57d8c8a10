"""What the ops of a chain read and compute for a strip of its result's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from layoutc.codegen.tir.builder import Span, ceil_div
from layoutc.codegen.tir.strides import Mode, Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import Op, TensorType
from layoutc.ops import Chain, Conv, Pool, Window
from layoutc.ops.axes import replace_at

ROWS = 2  # the axis that strips cut


@dataclass(frozen=True)
class Reading:
    """The `rows` of its data that an op reads, and the `op` with the padding that is left."""

    op: Op
    rows: range

    @classmethod
    def of(cls, op: Op, inputs: Sequence[TensorType], results: range) -> "Reading":
        window = window_of(op, inputs)
        start = results.start * window.stride - window.pads[0]
        stop = start + (len(results) - 1) * window.stride + window.reach
        rows = range(max(start, 0), min(stop, inputs[0].shape[ROWS]))
        pads = rows.start - start, stop - rows.stop
        if isinstance(op, Conv):
            return cls(replace(op, pads=replace_at(op.pads, 0, pads)), rows)
        assert isinstance(op, Pool)
        return cls(replace(op, pads=replace_at(op.pads, ROWS, pads)), rows)


@dataclass(frozen=True)
class Strip:
    """Some `rows` of a chain's result."""

    rows: range
    first: Reading
    second: Reading

    @property
    def code(self) -> tuple[object, ...]:
        """Strips in which this is equal differ only in where they lie."""
        sizes = len(self.rows), len(self.first.rows), len(self.second.rows)
        return self.first.op, self.second.op, sizes


def strips_of(op: Chain, inputs: Sequence[TensorType], rows: int) -> list[Strip]:
    (first_inputs, others), (result,) = op.split(inputs), op.infer(inputs)
    second_inputs, height = [op.middle(inputs), *others], result.shape[ROWS]
    strips = []
    for start in range(0, height, rows):
        own = range(start, min(start + rows, height))
        second = Reading.of(op.second, second_inputs, own)
        strips.append(Strip(own, Reading.of(op.first, first_inputs, second.rows), second))
    return strips


def window_of(op: Op, inputs: Sequence[TensorType]) -> Window:
    """Along the rows."""
    if isinstance(op, Conv):
        return op.windows(inputs[1].shape)[0]
    assert isinstance(op, Pool)
    return op.windows[ROWS]


def part_of(view: View, spans: dict[int, Span]) -> View:
    """The view of a span along some axes, but for those along which it is broadcast."""
    shape, axes, corner = list(view.type.shape), list(view.strides.axes), [0] * view.type.rank
    for axis, span in spans.items():
        if shape[axis] > 1:
            shape[axis], corner[axis] = span.size, span.start
            outer, *inner = axes[axis]
            block = inner[0].extent if inner else 1
            axes[axis] = Mode(ceil_div(span.size, block), outer.stride), *inner
    strides = Strides(tuple(axes)).merged([[axis] for axis in range(len(axes))])
    return replace(view.at(corner), type=replace(view.type, shape=tuple(shape)), strides=strides)
