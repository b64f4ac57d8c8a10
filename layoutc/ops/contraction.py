"""What convolution and matrix multiplication share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from layoutc.ir import Arg, Array, DType, Formula, Op, Shape, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ir.guards import expect_shape
from layoutc.ops.elementwise import Elementwise


@dataclass(frozen=True)
class ProductDTypes:
    """What both operands of a product are rounded to, and what their products are summed in."""

    operand: DType
    accumulator: DType


@dataclass(frozen=True)
class Contraction(Op):
    """A sum of products of data and weights, the first two inputs, and then an epilogue.

    In the epilogue x0 is the sum, and x1, x2, ... are the further inputs, broadcast to it.
    If `mixed`, the factors are rounded to float16, whichever of float16 and float32 they come in;
    the sum is float32; and the epilogue may round it to float16. With `mixed="bf16"`, bfloat16
    takes the place of float16.
    """

    epilogue: Formula = field(default=Arg(0), kw_only=True)
    mixed: bool | Literal["bf16"] = field(default=False, kw_only=True)

    @abstractmethod
    def product_shape(self, data: Shape, weights: Shape) -> Shape: ...

    @abstractmethod
    def product(self, data: Array, weights: Array) -> Array: ...

    @abstractmethod
    def channel_axes(self, rank: int) -> tuple[int, int]:
        """The axis that counts output channels: in the weights, and in the result."""

    def dtypes(self, data: TensorType) -> ProductDTypes:
        """Kernels go by these, and not by `mixed`, which is how the IR spells two such pairs."""
        if self.mixed:
            return ProductDTypes(DType.bf16 if self.mixed == "bf16" else DType.f16, DType.f32)
        return ProductDTypes(data.dtype, data.dtype)

    def sum_dtype(self, data: TensorType) -> DType:
        return self.dtypes(data).accumulator

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        data, weights, *extras = inputs
        require(self.mixed in (False, True, "bf16"), f"there is no mixed={self.mixed!r}")
        dtypes = {self.dtypes(data).operand, self.dtypes(data).accumulator}
        require(
            {data.dtype, weights.dtype} <= dtypes,
            f"the data is {data} but the weights are {weights}",
        )
        product = TensorType.plain(
            self.sum_dtype(data), self.product_shape(data.shape, weights.shape)
        )
        (result,) = Elementwise(self.epilogue).infer([product, *extras])
        problem = f"the epilogue turns {product} into {result}"
        require(result.dtype in dtypes, problem)
        expect_shape(result.shape, product.shape, problem)
        return (result.with_shape(product.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        data, weights, *extras = inputs
        product = self.product(widened(data), widened(weights))
        operand_types = [TensorType.plain(self.sum_dtype(types[0]), product.shape), *types[2:]]
        return Elementwise(self.epilogue).evaluate([product, *extras], operand_types)
