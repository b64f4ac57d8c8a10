"""What convolution and matrix multiplication share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from layoutc.ir import Arg, Array, Formula, Op, Shape, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ops.elementwise import Elementwise


@dataclass(frozen=True)
class Contraction(Op):
    """A sum of products of data and weights, the first two inputs, and then an epilogue.

    In the epilogue x0 is the sum, and x1, x2, ... are the further inputs, broadcast to it.
    """

    epilogue: Formula = field(default=Arg(0), kw_only=True)

    @abstractmethod
    def product_shape(self, data: Shape, weights: Shape) -> Shape: ...

    @abstractmethod
    def product(self, data: Array, weights: Array) -> Array: ...

    @abstractmethod
    def channel_axes(self, rank: int) -> tuple[int, int]:
        """The axis that counts output channels: in the weights, and in the result."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        data, weights, *extras = inputs
        require(data.dtype == weights.dtype, f"the data is {data} but the weights are {weights}")
        product = data.with_shape(self.product_shape(data.shape, weights.shape))
        (result,) = Elementwise(self.epilogue).infer([product, *extras])
        require(result == product, f"the epilogue turns {product} into {result}")
        return (result,)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data, weights, *extras = inputs
        product = self.product(widened(data), widened(weights))
        operand_types = [types[0].with_shape(product.shape), *types[2:]]
        return Elementwise(self.epilogue).evaluate([product, *extras], operand_types)
