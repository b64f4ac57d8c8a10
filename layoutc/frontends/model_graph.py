"""A graph, with what only its model's file can tell."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from layoutc.ir import Array, Graph, Shape
from layoutc.ops.axes import replace_at


@dataclass(frozen=True, eq=False)
class ModelGraph(Graph):
    """A graph that was read from a model, and can be read again at another batch size."""

    reread: Callable[[Mapping[str, Shape]], Graph]
    batch_axes: Mapping[str, int]  # of the inputs whose batch the model leaves free
    gpu_shares: Mapping[int, float] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)  # inputs of the file, now fixed

    def at_batch(self, size: int, axes: Mapping[str, int]) -> Graph:
        shapes = {name: value.shape for name, value in self.inputs.items()}
        shapes |= {name: replace_at(shapes[name], a, size) for name, a in axes.items()}
        with warnings.catch_warnings(action="ignore"):  # they were given at the first reading
            return self.reread(shapes)
