"""A float value as an affine function of integer tensors, with constant coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from layoutc.ir import Arg, Array, Call, DType, Formula, Literal, Node, Size, Value
from layoutc.ops import Elementwise
from layoutc.ops.quantisation import DEQUANTIZE

_DEEPEST = 16  # nodes


@dataclass(frozen=True, eq=False)
class Affine:
    """Each tensor times its factor, plus an `offset`, and then clamped from `low` to `high`.

    `nodes` are those that compute it in the graph.
    """

    offset: Array
    factors: Mapping[Value, Array] = field(default_factory=dict)
    low: float = -math.inf
    high: float = math.inf
    nodes: tuple[Node, ...] = ()

    @classmethod
    def of(
        cls, value: Value, has_one_reader: Callable[[Value], bool], depth: int = _DEEPEST
    ) -> Affine | None:
        """Only a Dequantize is worth computing again for another reader."""
        node = value.node
        if value.type.dtype is not DType.f32:
            return None
        if value.constant is not None:
            return cls(value.constant.astype(np.float64))
        if node.op == DEQUANTIZE:
            levels, scale, zero = node.inputs[0], node.inputs[1].constant, node.inputs[2].constant
            if scale is None or zero is None:
                return None
            wide = scale.astype(np.float64)
            if levels.constant is not None:
                return cls((levels.constant - zero.astype(np.float64)) * wide)
            return cls(-wide * zero, {levels: wide})
        if not (depth and isinstance(node.op, Elementwise) and has_one_reader(value)):
            return None
        operands = [cls.of(x, has_one_reader, depth - 1) for x in node.inputs]
        linear = _of_formula(node.op.formula, operands)
        return linear and replace(linear, nodes=(*linear.nodes, node))

    @property
    def is_clamped(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    @property
    def is_finite(self) -> bool:
        """In float32, times any int32."""
        return all((np.abs(x) < 2.0**90).all() for x in (self.offset, *self.factors.values()))

    def times(self, factor: Array) -> Affine | None:
        low, high = self.low, self.high
        if self.is_clamped:
            if factor.size != 1 or not factor.item() > 0:
                return None
            low, high = low * factor.item(), high * factor.item()
        factors = {value: own * factor for value, own in self.factors.items()}
        return Affine(self.offset * factor, factors, low, high, self.nodes)

    def plus(self, other: Affine) -> Affine | None:
        if self.is_clamped or other.is_clamped:
            return None
        factors = dict(self.factors)
        for value, factor in other.factors.items():
            factors[value] = factors.get(value, 0) + factor
        return Affine(self.offset + other.offset, factors, nodes=self.nodes + other.nodes)

    def clamped(self, low: float, high: float) -> Affine:
        bottom, top = (min(max(end, low), high) for end in (self.low, self.high))
        return replace(self, low=bottom, high=top)


def _of_formula(formula: Formula, arguments: list[Affine | None]) -> Affine | None:
    match formula:
        case Arg(index):
            return arguments[index]
        case Literal(number) if not isinstance(number, Size):
            return Affine(np.array(np.float32(number), np.float64))
        case Call(function, (first, second)):
            a, b = _of_formula(first, arguments), _of_formula(second, arguments)
            return a and b and _combined(function, a, b)
    return None


def _combined(function: str, a: Affine, b: Affine) -> Affine | None:
    if function in ("mul", "max", "min") and not a.factors:
        a, b = b, a
    is_constant = not (b.factors or b.is_clamped)
    is_number = is_constant and b.offset.size == 1 and not np.isnan(b.offset).any()
    match function:
        case "add":
            return a.plus(b)
        case "sub":
            negated = b.times(np.array(-1.0))
            return negated and a.plus(negated)
        case "mul" if is_constant:
            return a.times(b.offset)
        case "div" if is_constant and b.offset.all():
            return a.times(1 / b.offset)
        case "max" if is_number:
            return a.clamped(b.offset.item(), math.inf)
        case "min" if is_number:
            return a.clamped(-math.inf, b.offset.item())
    return None
