"""What a graph's results should be, and how far rounding alone may move them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from layoutc.ir import Array, DType, Graph, Node, interpret
from layoutc.ir.types import TOLERANCES
from layoutc.ops import Contraction, Reduce

_PRODUCT_ROUNDING = {"fp32": 2.0**-22, "tf32": 2.0**-11, "fp16": 2.0**-11}
_MARGIN = 10  # one rounded run is only a sample of how far they go


@dataclass(frozen=True)
class Reference:
    """The float64 results, and for each the error that it may have."""

    results: dict[str, Array]
    allowed: dict[str, float]

    @classmethod
    def of(cls, graph: Graph, inputs: Mapping[str, Array], precision: str) -> "Reference":
        has_halves = any(type.dtype is DType.f16 for node in graph.nodes for type in node.types)
        tolerance = TOLERANCES["fp16" if has_halves else precision]
        random = np.random.default_rng(0)

        def rounded(node: Node, index: int, array: Array) -> Array:
            """A sum errs by a share of its terms, however small it comes out."""
            dtype = node.types[index].dtype
            if dtype is DType.f32 and isinstance(node.op, Contraction | Reduce) and array.size:
                size = np.sqrt(np.mean(np.nan_to_num(array, posinf=0, neginf=0) ** 2))
                noise = _PRODUCT_ROUNDING[precision] * size * random.standard_normal(array.shape)
                array = np.where(array == 0, array, array + noise)
            return np.asarray(array, dtype.numpy)

        with np.errstate(all="ignore"):
            exact, rough = interpret(graph, inputs), interpret(graph, inputs, rounded)
        drifts = {
            name: np.nan_to_num(distance(rough[name], x), posinf=0) for name, x in exact.items()
        }
        return cls(
            exact, {x: max(tolerance, _MARGIN * float(drift)) for x, drift in drifts.items()}
        )

    def accepts(self, name: str, actual: Array) -> bool:
        return distance(actual, self.results[name]) <= self.allowed[name]


def distance(actual: Array, expected: Array) -> float:
    """The largest difference over the largest magnitude; infinite if NaN or infinities differ."""
    if actual.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
    finite = np.isfinite(rounded)
    if not np.array_equal(actual[~finite], rounded[~finite], equal_nan=True):
        return np.inf
    actual, expected = (x[finite].astype(np.float64) for x in (actual, expected))
    difference = np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)
    return np.inf if np.isnan(difference) else float(difference)
