"""A conv or a dense layer as a product of matrices, for kernels that pack A's rows themselves.

They pack in order to scale: along k as the equilibrated weights ask, and then each row by itself.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tvm import tirx

from layoutc.codegen.common.combiners import MAX
from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.common.windows import tap_index
from layoutc.codegen.cpu.gemm.epilogue import CpuEpilogue
from layoutc.codegen.cpu.kernel import CpuLayoutOptions
from layoutc.codegen.cpu.loops.lanes import across_lanes
from layoutc.codegen.kernel.layout_options import unblocked_views
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import Code, Expr, index, unflatten
from layoutc.codegen.tir.formulas import constant
from layoutc.codegen.tir.strides import Strides
from layoutc.codegen.tir.view import View
from layoutc.ir import DType, Layout, Node, TensorType
from layoutc.ops import Contraction, Conv
from layoutc.ops.equilibration import Equilibration

# A loop over the vectors of a row: where each starts in k, a lane, and that lane's element.
RowElements = Iterator[tuple[Expr, Expr, Expr]]

_MANTISSA_BITS = 23


@dataclass(frozen=True)
class RowProduct:
    """A conv's rows are the patches of its pixels, with k over taps and then channels."""

    op: Contraction
    data: TensorType
    weights: TensorType  # as they were before any preparation
    result: TensorType

    @classmethod
    def of(cls, op: Contraction, operands: Node | Routine) -> "RowProduct":
        types = [operand.type for operand in operands.inputs]
        return cls(op, types[0], op.weights_type(types), operands.outputs[0].type)

    @property
    def m(self) -> int:
        return math.prod(self.result.shape[axis] for axis in self._m_axes)

    @property
    def n(self) -> int:
        return self.weights.shape[self.op.channel_axes(self.weights.rank)[0]]

    @property
    def k(self) -> int:
        return math.prod(self.weights.shape[axis] for axis in self.op.k_axes(self.weights.rank))

    @property
    def _m_axes(self) -> list[int]:
        _, n_axis = self.op.channel_axes(self.result.rank)
        return [axis for axis in range(self.result.rank) if axis != n_axis]

    def layouts(self, options: CpuLayoutOptions) -> Iterator[tuple[Layout, Layout]]:
        """Of the data and the result, in which vectors lie along k and along n."""
        data, result = self.data, self.result
        if not isinstance(self.op, Conv):
            for layout in dict.fromkeys([data.layout, *unblocked_views(options, data)]):
                if Strides.of(data.with_layout(layout)).is_contiguous(data.rank - 1):
                    yield layout, result.layout
        elif data.shape[1] >= options.machine.lanes:
            sources, targets = (
                [x.layout for x in options.types(type) if Strides.of(x).is_contiguous(1)]
                for type in (data, result)
            )
            yield from ((source, target) for source in sources for target in targets)

    def epilogue(self, routine: Routine, lanes: int) -> CpuEpilogue:
        """One that is indexed by row and column."""
        _, n_axis = self.op.channel_axes(self.result.rank)
        return CpuEpilogue(self.op, routine, lanes, groups=[self._m_axes, [n_axis]])

    def row(self, code: Code, data: View, lanes: int, row: Expr) -> RowElements:
        _, channel_axis = self.op.channel_axes(self.data.rank)
        conv = (
            ConvProblem.of(self.op, self.data, self.weights) if isinstance(self.op, Conv) else None
        )
        if conv is None or conv.is_pointwise:
            matrix = data.merged([self._m_axes, [channel_axis]])
            yield from row_of(code, self.k, lanes, lambda k: matrix[row, k])
            return
        (batch, _, *image), channels = conv.result.shape, conv.group_inputs
        (sample, *position), sizes = unflatten(row, [batch, *image]), self.weights.shape[2:]
        with code.loop(math.prod(sizes)) as tap:
            place = tap_index(conv.windows, position, unflatten(tap, sizes))
            place = [code.let(index(at)) for at in place]

            def seen(channel: Expr) -> Expr:
                zero = constant(0, DType.f32)
                return data.load_or(zero, (sample, channel, *place), conv.padded_axes)

            for start, lane, value in row_of(code, channels, lanes, seen):
                yield tap * channels + start, lane, value


def can_equilibrate(node: Node) -> bool:
    """Whether a contraction has one result, and one constant float32 matrix that suits it."""
    op, array = node.op, node.inputs[1].constant
    assert isinstance(op, Contraction)
    if array is None or len(node.types) > 1 or (isinstance(op, Conv) and op.groups > 1):
        return False
    product, (n_axis, _) = RowProduct.of(op, node), op.channel_axes(array.ndim)
    if op.dtypes(product.data).operand is not DType.f32 or product.n * product.k != array.size:
        return False
    return Equilibration(n_axis, op.k_axes(array.ndim)).suits(array)


def row_of(code: Code, k: int, lanes: int, element: Callable[[Expr], Expr]) -> RowElements:
    for span in code.spans(k, lanes):
        for lane in code.vectors(span.size, lanes):
            yield span.start, lane, element(span.start + lane)


def copy_row(code: Code, elements: RowElements, scales: View, target: View, lanes: int) -> Expr:
    """Copies a row times the scales, and gives the biased exponent of its largest element."""
    largest = code.local([lanes], "int32")
    for lane in code.vectors(lanes, lanes):
        code.store(largest, [lane], tirx.const(0, "int32"))
    for k, lane, value in elements:
        scaled = code.let(value * scales[[k + lane]])
        target.store(code, [k + lane], scaled)
        magnitude = tirx.reinterpret("int32", scaled) & 0x7FFFFFFF  # these are in order as integers
        code.store(largest, [lane], tirx.max(largest[lane], magnitude))
    bits = across_lanes(code, lambda _, lane: largest[index(lane)], lanes, lanes, MAX)
    return bits >> _MANTISSA_BITS


def power_of_two(biased_exponent: Expr) -> Expr:
    return tirx.reinterpret("float32", biased_exponent << _MANTISSA_BITS)
