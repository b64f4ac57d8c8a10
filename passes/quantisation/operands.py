"""Seeing the integers behind a value."""

from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, Node, Value
from layoutc.ir.binding import symbols_in
from layoutc.ops import Dimshuffle, Reshape, Slice
from layoutc.ops.quantisation import BYTES, CENTRE, DEQUANTIZE, QUANTIZE


@dataclass(frozen=True)
class Quantised:
    """A value that is (`levels` - `zero`) × `scale`. Without a scale it is int32."""

    levels: Value
    scale: Value | None
    zero: Value

    @classmethod
    def behind(cls, value: Value) -> "Quantised | None":
        node = value.node
        if node.op == DEQUANTIZE:
            return cls(*node.inputs)
        return cls(node.inputs[0], None, node.inputs[1]) if node.op == CENTRE else None

    @property
    def parameters(self) -> list[Value]:
        return [self.scale, self.zero] if self.scale else [self.zero]


@dataclass(frozen=True)
class QuantisedWeights:
    """A constant that is (`levels` - `zero`) × `scale`. All three have its shape."""

    levels: Array
    scale: Array
    zero: Array

    @classmethod
    def behind(cls, value: Value) -> "QuantisedWeights | None":
        """Through any reshapes, dimshuffles and slices."""
        node = value.node
        if isinstance(node.op, Dimshuffle | Reshape | Slice) and not symbols_in(node):
            source = cls.behind(node.inputs[0])
            arrays = vars(source).values() if source else ()
            return source and cls(*(node.op.evaluate([x], node.input_types)[0] for x in arrays))
        own = Quantised.behind(value)
        if not own or own.levels.type.dtype not in BYTES:
            return None
        parts = own.levels.constant, own.scale.constant if own.scale else 1, own.zero.constant
        if any(part is None for part in parts):
            return None
        return cls(*(np.broadcast_to(np.asarray(part), value.shape) for part in parts))


def is_quantize(node: Node) -> bool:
    return node.op in QUANTIZE.values()


def number_of(value: Value) -> float | None:
    """Of a constant with one element."""
    return value.constant.item() if value.constant is not None and value.type.size == 1 else None
