"""Products of 8-bit data and constant weights, with exact sums in int32."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from layoutc.ir import Array, DType, TensorType, require
from layoutc.ops.contraction import Contraction, ProductDTypes
from layoutc.ops.conv import Convolution
from layoutc.ops.integer_winograd import IntegerWinogradWeights
from layoutc.ops.matmul import MatrixProduct
from layoutc.ops.outliers import OUTLIER_INPUTS, with_outliers
from layoutc.ops.quantisation import BYTES


@dataclass(frozen=True)
class IntegerContraction(Contraction):
    """The weights are int8 or int16, and the epilogue may give any dtype.

    What zero points add to a sum, the epilogue takes away. The data's `zero` is given if it is
    known, since it tells what the data is like. With `outliers`, the weights are the first result
    of `SplitOutliers`, whose others are the last inputs. If it is `binary`, the data must be -1, 0
    or 1, and the weights -1 or 1.
    """

    zero: int | None = field(default=None, kw_only=True)
    outliers: bool = field(default=False, kw_only=True)
    binary: bool = field(default=False, kw_only=True)

    def dtypes(self, data: TensorType) -> ProductDTypes:
        return ProductDTypes(data.dtype, DType.i32)

    def _multiplies(self, data: TensorType, weights: TensorType) -> bool:
        require(not (self.mixed or self.fip or self.strassen), "it has a field that is for floats")
        return data.dtype in BYTES and weights.dtype in (DType.i8, DType.i16)

    def _stores(self, data: TensorType, result: TensorType) -> bool:
        return True

    def _sums(self, inputs: Sequence[Array]) -> Array:
        data, weights = inputs[:2]
        if self.outliers:
            n_axis, _ = self.channel_axes(weights.ndim)
            outliers = inputs[-OUTLIER_INPUTS:]
            weights = with_outliers(weights, n_axis, self.k_axes(weights.ndim), *outliers)
        exact = self.product(data.astype(np.float64), weights.astype(np.float64))
        return exact.astype(np.int64).astype(np.int32)

    @property
    def _prepared_inputs(self) -> int:
        return OUTLIER_INPUTS if self.outliers else 0


@dataclass(frozen=True)
class IntegerConv(IntegerContraction, Convolution):
    """The data is padded with its zero point, or else with 0."""

    @property
    def padding(self) -> int:
        return self.zero or 0

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(not self.statistics, "integer sums have no statistics")
        return super().infer(inputs)

    def _spatial(self, transformed: Array) -> Array:
        return IntegerWinogradWeights(self.winograd).restored(transformed)


@dataclass(frozen=True)
class IntegerMatMul(IntegerContraction, MatrixProduct):
    """All the data's rows share one matrix of weights."""

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        results = super().infer(inputs)
        require(set(inputs[1].shape[:-2]) <= {1}, f"the weights {inputs[1]} are not one matrix")
        return results
