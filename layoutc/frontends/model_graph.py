"""A graph, with what only its model's file can tell."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from layoutc.frontends.proportions import Proportions
from layoutc.ir import Array, Graph, Shape, Symbol
from layoutc.ir.sizes import symbols_of
from layoutc.ops.axes import replace_at


@dataclass(frozen=True, eq=False)
class ModelGraph(Graph):
    """A graph that was read from a model, and can be read with a symbolic batch."""

    reread: Callable[[Mapping[str, Shape]], Graph]
    batch_axes: Mapping[str, int]  # of the inputs whose batch the model leaves free
    gpu_shares: Mapping[int, float] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)  # inputs of the file, now fixed
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of inputs' values
    is_batch_open: bool = False  # neither the model nor the caller gave it a size
    proportions: Proportions = field(default_factory=Proportions)

    @property
    def batch(self) -> int | None:
        """The size that the first free batch was read at."""
        return next((self.inputs[name].shape[a] for name, a in self.batch_axes.items()), None)

    @property
    def sample_axes(self) -> dict[str, int]:
        """The free batch axes of that size."""
        return {k: a for k, a in self.batch_axes.items() if self.inputs[k].shape[a] == self.batch}

    def over_batches(self, high: int) -> tuple[Graph, Symbol]:
        """The model at any batch from 1 to `high`, and the symbol of that batch."""
        wanted, axes = Symbol("batch", 1, high, self.batch or 1).size, self.sample_axes
        shapes = {name: value.shape for name, value in self.inputs.items()}
        shapes |= {name: replace_at(shapes[name], a, wanted) for name, a in axes.items()}
        with warnings.catch_warnings(action="ignore"):  # they were given at the first reading
            graph = self.reread(shapes)
        (symbol,) = symbols_of(*(graph.inputs[name].shape[a] for name, a in axes.items()))
        return graph, symbol
