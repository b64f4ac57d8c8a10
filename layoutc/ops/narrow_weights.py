"""Float products whose weights are stored in few bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Constant, DType, Node, Op, TensorType, require
from layoutc.ops.matmul import MatrixProduct


@dataclass(frozen=True, eq=False)
class QuantisedConstant(Constant):
    """A float32 constant that knows itself to be (`levels` - `zero`) × `scale`, which broadcast."""

    levels: Array
    scale: Array
    zero: Array


@dataclass(frozen=True, eq=False)
class LoadedConstant(Constant):
    """One that a library computes as it loads, by a node that reads other constants."""

    recipe: Node


# To IR text and to `explain`, both are what they hold.
for _kind in (QuantisedConstant, LoadedConstant):
    del Op.by_mnemonic[_kind.mnemonic]
    _kind.mnemonic = Constant.mnemonic


@dataclass(frozen=True)
class NarrowMatMul(MatrixProduct):
    """float32 data times one matrix of uint8 levels of so many `bits`.

    The last two inputs are a scale and an offset for each column of each block of rows.
    """

    bits: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        results = super().infer(inputs)
        (*outer, k, n), (scales, offsets) = inputs[1].shape, inputs[-2:]
        blocks = scales.shape[-2] if scales.rank > 1 else 0
        wanted = TensorType.plain(DType.f32, (*outer, blocks, n))
        require(
            self.bits in (4, 8)
            and set(outer) <= {1}
            and {(x.dtype, x.shape) for x in (scales, offsets)} == {(wanted.dtype, wanted.shape)}
            and blocks > 0
            and k % (blocks * 32 // self.bits) == 0,
            f"{scales} and {offsets} do not fit whole words of {self.bits}-bit weights {inputs[1]}",
        )
        return results

    def _multiplies(self, data: TensorType, weights: TensorType) -> bool:
        return (data.dtype, weights.dtype) == (DType.f32, DType.u8)

    def _sums(self, inputs: Sequence[Array]) -> Array:
        data, levels = inputs[:2]
        size = levels.shape[-2] // inputs[-1].shape[-2]
        scales, offsets = (np.repeat(x.astype(np.float64), size, axis=-2) for x in inputs[-2:])
        return self.product(data, levels * scales + offsets)

    @property
    def _prepared_inputs(self) -> int:
        return 2
