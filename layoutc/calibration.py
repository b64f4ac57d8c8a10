"""Choosing how to quantise a float model, from some of its inputs.

One library serves all the measurements. It returns the range of each product's data, and has a
switch for each product, which makes it round its data and weights as an integer kernel would.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from layoutc.data.feeding import InputFiles
from layoutc.errors import DataError, UsageError
from layoutc.ir import Arg, Array, Builder, DType, Graph, Node, Value, call
from layoutc.ir.binding import symbols_in
from layoutc.ir.sizes import usual
from layoutc.ops import Concat, Contraction, Elementwise, Reduce, Reshape, Slice
from layoutc.passes.quantisation.quantise import (
    Parameters,
    Quantise,
    can_quantise,
    layer_key,
    quantised_weights,
    rebuild,
    round_trip,
    with_operands,
)
from layoutc.runtime import Model
from layoutc.runtime.signature import Signature

Arrays = Mapping[str, Array]

MOST_SAMPLES = 512  # that ranges are taken from
MOST_LOSS = 0.03  # a layer that alone moves the outputs by more stays in float
_MOST_RUNS_COMPARED, _COMPARING_FLOPS = 64, 1e12
_SWITCHES, _SCALES, _ZEROS, _RANGES = (f"({x})" for x in ("switches", "scales", "zeros", "ranges"))
_SELECT = Elementwise(call("select", Arg(0), Arg(1), Arg(2)))


@dataclass(frozen=True)
class LayerLoss:
    """How far quantising one layer alone moves the outputs."""

    layers: tuple[str, ...]
    error: float

    def __str__(self) -> str:
        return f"{', '.join(map(repr, self.layers)) or 'a product'} ({self.error:.1%})"


@dataclass(frozen=True)
class Calibration:
    """The pass that quantises a model, and what that costs.

    Errors are the root mean square of the outputs' changes, over that of the outputs.
    """

    quantise: Quantise
    losses: Sequence[LayerLoss]  # the greatest first
    error: float
    samples: int

    def __str__(self) -> str:
        kept = [x for x in self.losses if x.error > MOST_LOSS]
        others = self.losses[len(kept) :]
        lines = [
            f"Quantised {len(others)} of {len(self.losses)} layers from {self.samples} samples. "
            f"That moves the outputs by {self.error:.1%}."
        ]
        lines += [f"Kept in float, for what each alone loses: {', '.join(map(str, kept))}."] * bool(
            kept
        )
        lines += [f"The quantised layer that loses most is {x}." for x in others[:1]]
        return "\n".join(lines)


def calibrate(
    graph: Graph,
    batch_axes: Mapping[str, int],
    sources: Any,
    options: Mapping[str, Any],
    build: Callable[[Graph], Model],
) -> Calibration:
    """`graph` has its batchnorms folded. `options` are those of `batches`, for files."""
    products = [node for node in graph.nodes if can_quantise(node)]
    if not products:
        raise UsageError("the model has no float32 conv or dense layer to quantise")
    graph = Graph(graph.nodes, _compared(graph, products)).pruned()
    products = [node for node in graph.nodes if can_quantise(node)]
    switched, count = build(_switched(graph, products)), len(products)
    feeds = _feeds(switched, graph, batch_axes, sources, options)

    def run(inputs: Arrays, on: Array, parameters: Sequence[Parameters]) -> dict[str, Array]:
        scales, zeros = zip(*parameters, strict=True)
        settings = {_SCALES: np.array(scales, np.float32), _ZEROS: np.array(zeros, np.uint8)}
        return switched.run({**inputs, _SWITCHES: on, **settings})

    wanted = _COMPARING_FLOPS / (count * sum(map(_flops, products)) or 1)
    ranges, trials, samples = np.zeros((count, 2)), list[tuple[Arrays, Arrays]](), 0
    for inputs in feeds:
        results = run(inputs, np.zeros(count, bool), [(1, 0)] * count)
        seen = results.pop(_RANGES).reshape(count, 2)
        if not np.isfinite(seen).all():
            raise DataError("the calibration data makes NaN or infinity within the model")
        ranges = np.stack([np.minimum(ranges, seen)[:, 0], np.maximum(ranges, seen)[:, 1]], axis=1)
        trials += [(inputs, results)] * (len(trials) < min(max(wanted, 2), _MOST_RUNS_COMPARED))
        samples += next((inputs[name].shape[axis] for name, axis in batch_axes.items()), 1)
        if samples >= MOST_SAMPLES:
            break
    if not trials:
        raise DataError("the calibration data has fewer samples than one batch of the model")

    parameters = list(itertools.starmap(_parameters, ranges))
    errors = [
        _error(trials, lambda inputs, on=on: run(inputs, on, parameters))  # type: ignore[misc]
        for on in np.eye(count, dtype=bool)
    ]
    choices = zip(products, parameters, errors, strict=True)
    quantise = Quantise({layer_key(x): own for x, own, error in choices if error <= MOST_LOSS})
    losses = map(LayerLoss, (node.sources for node in products), errors)
    error = _error(trials, build(quantise(graph)).run)
    return Calibration(quantise, sorted(losses, key=lambda x: -x.error), error, samples)


def _compared(graph: Graph, products: Sequence[Node]) -> dict[str, Value]:
    """The float outputs whose shapes the inputs' decide, and the last product behind any other."""
    known = set(symbols_in(tuple(value.type for value in graph.inputs.values())))
    compared = {}
    for name, value in graph.outputs.items():
        behind = set(Graph(graph.nodes, {name: value}).pruned().nodes)
        if value.type.dtype.is_float and known.issuperset(symbols_in(value.type)):
            compared[name] = value
        elif own := [x for x in products if x in behind and known.issuperset(symbols_in(x))]:
            compared[name] = own[-1].output
    return compared or {"": products[0].output}


def _switched(graph: Graph, products: Sequence[Node]) -> Graph:
    builder, numbers = Builder(), {node: at for at, node in enumerate(products)}
    dtypes = {_SWITCHES: DType.bool_, _SCALES: DType.f32, _ZEROS: DType.u8}
    settings = [builder.input(name, (len(products),), dtype) for name, dtype in dtypes.items()]
    ends: list[Value] = []

    def rebuilt(node: Node, inputs: list[Value]) -> Node:
        if node not in numbers:
            return builder.node(node.op, inputs)
        data, weights, *extras = inputs
        rank, own = data.type.rank, Slice((numbers[node],), (1,), (1,))
        on, scale, zero = (builder.add(Reshape((1,) * rank), builder.add(own, x)) for x in settings)
        for end in (Reduce(tuple(range(rank)), "min"), Reduce(tuple(range(rank)), "max")):
            ends.append(builder.add(Reshape((1,)), builder.add(end, data)))
        data = builder.add(_SELECT, on, round_trip(builder, data, scale, zero), data)
        weights = builder.add(_SELECT, on, quantised_weights(builder, node), weights)
        return with_operands(builder, node, data, weights, extras)

    outputs = rebuild(builder, graph, rebuilt, lambda *_: None).outputs
    ranges = builder.add(Concat(0), *ends)
    return builder.finish({**outputs, _RANGES: ranges})


def _feeds(
    model: Model, graph: Graph, axes: Mapping[str, int], sources: Any, options: Mapping[str, Any]
) -> Iterator[Arrays]:
    """Batches of the graph's own size, from files, from arrays, or from batches of any size."""
    if isinstance(sources, str | os.PathLike | np.ndarray) and len(graph.inputs) == 1:
        sources = dict.fromkeys(graph.inputs, sources)
    size = next((usual(graph.inputs[name].shape[axis]) for name, axis in axes.items()), 1)
    given: Iterable[Any] = [sources] if isinstance(sources, Mapping | np.ndarray) else sources
    if isinstance(sources, str | os.PathLike):
        raise UsageError(f"name a source for each input to calibrate on: {', '.join(graph.inputs)}")
    if isinstance(sources, Mapping) and not all(
        isinstance(x, np.ndarray) for x in sources.values()
    ):
        inputs = {
            name: replace(model.inputs[name], batch_axis=axes.get(name)) for name in graph.inputs
        }
        files = {name: Path(path) for name, path in sources.items()}
        given = InputFiles(Signature(inputs, {}, size, None), files, size, 64, **options)
    for batch in given:
        rows = batch[0] if isinstance(batch, tuple) else batch  # `batches` gives labels too
        arrays: Any = rows if isinstance(rows, Mapping) else dict.fromkeys(graph.inputs, rows)
        if arrays.keys() != graph.inputs.keys():
            raise UsageError(f"calibrating needs data for these inputs: {', '.join(graph.inputs)}")
        count = min((np.shape(arrays[name])[axis] for name, axis in axes.items()), default=size)
        for first in range(0, count - size + 1, size):
            taken = range(first, first + size)
            yield {x: np.take(a, taken, axes[x]) if x in axes else a for x, a in arrays.items()}


def _parameters(low: float, high: float) -> Parameters:
    """For a range that holds 0."""
    scale = float(np.float32((high - low) / 255))
    return (scale, round(-low / scale)) if scale > 2**-100 else (1, 0)


def _error(trials: Sequence[tuple[Arrays, Arrays]], run: Callable[[Arrays], Arrays]) -> float:
    """That of the output which moves most."""
    squares = {name: np.zeros(2) for name in trials[0][1]}
    for inputs, expected in trials:
        results = run(inputs)
        for name, wanted in expected.items():
            finite = np.isfinite(wanted)
            exact, actual = (x[finite].astype(np.float64) for x in (wanted, results[name]))
            squares[name] += np.square(actual - exact).sum(), np.square(exact).sum()
    errors = (math.sqrt(change / size) for change, size in squares.values() if size)
    return max((math.inf if math.isnan(x) else x for x in errors), default=0)


def _flops(product: Node) -> float:
    assert isinstance(product.op, Contraction)
    weights = product.inputs[1].type
    k = math.prod(weights.shape[axis] for axis in product.op.k_axes(weights.rank))
    return 2.0 * usual(product.types[0].size) * k
