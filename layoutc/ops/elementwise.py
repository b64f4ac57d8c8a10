"""One op for all elementwise arithmetic."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Axes, Carried, Formula, Op, Shape, TensorType, require
from layoutc.ir.guards import expect
from layoutc.ir.sizes import is_fixed
from layoutc.ir.types import unrepeated
from layoutc.ops.axes import all_but


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """The common shape of tensors of one rank, whose axes of fixed size 1 stretch."""
    problem = f"shapes {' and '.join(map(str, shapes))} do not broadcast"
    require(len({len(shape) for shape in shapes}) == 1, problem)
    return tuple(common_size(set(sizes) - {1}, problem) for sizes in zip(*shapes, strict=True))


def common_size(sizes: Collection[int], problem: str) -> int:
    """The plainest of some sizes that must be equal, or 1 if there are none."""
    first, *rest = sorted(sizes, key=lambda x: (not is_fixed(x), len(str(x)), str(x))) or [1]
    for other in rest:
        expect(other, "==", first, problem)
    return first


@dataclass(frozen=True)
class Elementwise(Op):
    """A formula over the inputs, which have one rank and broadcast against each other."""

    formula: Formula

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        shape = broadcast_shape([input.shape for input in inputs])
        return (TensorType.plain(self.formula.dtype([input.dtype for input in inputs]), shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        result = self.formula.evaluate([type.dtype for type in types], [*map(unrepeated, inputs)])
        return (np.broadcast_to(result, broadcast_shape([type.shape for type in types])),)

    def transposed(self, perm: Axes) -> Op:
        return self

    def carried_axes(self, inputs: Sequence[TensorType]) -> Carried:
        return [all_but((), input.rank) for input in inputs]
