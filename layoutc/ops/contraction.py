"""What convolution and matrix multiplication share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from layoutc.ir import Arg, Array, Axes, DType, Formula, Op, Shape, TensorType, require
from layoutc.ir.formula import widened
from layoutc.ir.guards import expect_shape
from layoutc.ops.elementwise import Elementwise, broadcast_shape
from layoutc.ops.strassen import StrassenWeights

T = TypeVar("T")

FIP_INPUTS, STRASSEN_INPUTS = 3, 2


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
    With `fip`, the weights are the first result of `FipWeights`, whose others are the last inputs.
    Likewise with `strassen=n`, and `StrassenWeights` for panels of n.
    """

    epilogue: Formula = field(default=Arg(0), kw_only=True)
    mixed: bool | Literal["bf16"] = field(default=False, kw_only=True)
    fip: bool = field(default=False, kw_only=True, repr=False)  # tuning caches hold the repr
    strassen: int = field(default=0, kw_only=True, repr=False)

    @abstractmethod
    def product_shape(self, data: Shape, weights: Shape) -> Shape: ...

    @abstractmethod
    def product(self, data: Array, weights: Array) -> Array: ...

    @abstractmethod
    def channel_axes(self, rank: int) -> tuple[int, int]:
        """The axis that counts output channels: in the weights, and in the result."""

    def k_axes(self, rank: int) -> Axes:
        """Those of the weights that are summed over, with the data's channels last."""
        n_axis, _ = self.channel_axes(rank)
        return (*range(2, rank), 1) if n_axis == 0 else (rank - 2,)

    def weights_type(self, inputs: Sequence[TensorType]) -> TensorType:
        """As they were before `StrassenWeights`."""
        if not self.strassen:
            return inputs[1]
        shape = broadcast_shape([scales.shape for scales in inputs[-STRASSEN_INPUTS:]])
        return TensorType.plain(inputs[1].dtype, shape)

    def dtypes(self, data: TensorType) -> ProductDTypes:
        """Kernels go by these, and not by `mixed`, which is how the IR spells two such pairs."""
        if self.mixed:
            return ProductDTypes(DType.bf16 if self.mixed == "bf16" else DType.f16, DType.f32)
        return ProductDTypes(data.dtype, data.dtype)

    def extras(self, inputs: Sequence[T]) -> Sequence[T]:
        """Those of the inputs that the epilogue reads."""
        return inputs[2 : len(inputs) - self._prepared_inputs]

    def sum_dtype(self, data: TensorType) -> DType:
        return self.dtypes(data).accumulator

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(
            len(inputs) >= 2 + self._prepared_inputs and not (self.fip and self.strassen),
            "it takes data, and weights or all the results of one op that prepares them",
        )
        data, weights, extras = inputs[0], self.weights_type(inputs), self.extras(inputs)
        if self.strassen:
            sums, *_ = self._strassen_weights(weights.rank).infer([weights])
            require(sums.shape == inputs[1].shape, f"{inputs[1]} are not the sums of {weights}")
        require(self.mixed in (False, True, "bf16"), f"there is no mixed={self.mixed!r}")
        require(
            self._multiplies(data, weights), f"the data is {data} but the weights are {weights}"
        )
        product = TensorType.plain(
            self.sum_dtype(data), self.product_shape(data.shape, weights.shape)
        )
        (result,) = Elementwise(self.epilogue).infer([product, *extras])
        problem = f"the epilogue turns {product} into {result}"
        require(self._stores(data, result), problem)
        expect_shape(result.shape, product.shape, problem)
        return (result.with_shape(product.shape),)

    def evaluate(self, inputs: Sequence[Array], types: Sequence[TensorType]) -> tuple[Array, ...]:
        product = self._sums(inputs)
        type = TensorType.plain(self.sum_dtype(types[0]), product.shape)
        operands = [product, *self.extras(inputs)]
        return Elementwise(self.epilogue).evaluate(operands, [type, *self.extras(types)])

    def _multiplies(self, data: TensorType, weights: TensorType) -> bool:
        return self._stores(data, data) and self._stores(data, weights)

    def _stores(self, data: TensorType, result: TensorType) -> bool:
        return result.dtype in (self.dtypes(data).operand, self.dtypes(data).accumulator)

    def _sums(self, inputs: Sequence[Array]) -> Array:
        data, weights = map(widened, inputs[:2])
        if self.fip:
            weights = weights * inputs[-3] * inputs[-2]
        if self.strassen:
            weights = self._strassen_weights(inputs[-1].ndim).restored(weights, *inputs[-2:])
        return self.product(data, weights)

    @property
    def _prepared_inputs(self) -> int:
        return FIP_INPUTS if self.fip else STRASSEN_INPUTS if self.strassen else 0

    def _strassen_weights(self, rank: int) -> StrassenWeights:
        return StrassenWeights(self.channel_axes(rank)[0], self.k_axes(rank), self.strassen)
