"""Judging one run's results, and summing up several runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from layoutc.frontends.model_graph import ModelGraph
from layoutc.insight.references import Reference, magnitude
from layoutc.ir import Array, Graph, Shape

_PEER_ERROR = 2.0**-21


@dataclass(frozen=True)
class OutputVerdict:
    """One output's distances. `ties` counts the elements that differ because their floats tie."""

    name: str
    error: float
    allowed: float
    from_onnxruntime: float | None
    is_right: bool
    ties: int


@dataclass(frozen=True)
class Verdict:
    """Whether a compiled model is right, and if not, the kernel or pass at fault."""

    outputs: list[OutputVerdict]
    culprit: str | None
    note: str | None
    sizes: list[str] = field(default_factory=list)  # tried. A wrong one is the last

    @property
    def is_right(self) -> bool:
        return all(output.is_right for output in self.outputs)


def worst_of(verdicts: Iterable[tuple[str, Verdict]]) -> Verdict:
    """The first wrong one, or else each output's worst. Each comes with its sizes, if any."""
    worst: dict[str, OutputVerdict] = {}
    tried: list[str] = []
    for sizes, verdict in verdicts:
        tried += [sizes] if sizes else []
        if not verdict.is_right:
            return replace(verdict, sizes=tried)
        for output in verdict.outputs:
            worst[output.name] = max(output, worst.get(output.name, output), key=lambda x: x.error)
    return Verdict(list(worst.values()), None, verdict.note, tried)


def seeded_inputs(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Floats from 0 to 1 and zeros for the rest, unless an input has bounds."""
    random, inputs = np.random.default_rng(0), {}
    bounds = graph.bounds if isinstance(graph, ModelGraph) else {}
    for name, shape in shapes.items():
        dtype = graph.inputs[name].type.dtype
        low, high = bounds.get(name, (0, dtype.is_float))
        values = low + random.random(shape) * (high - low)
        inputs[name] = np.asarray(values if dtype.is_float else np.ceil(values), dtype.numpy)
    return inputs


def judged(
    name: str, actual: Array | None, reference: Reference, peer: Array | None
) -> OutputVerdict:
    allowed, expected = reference.allowed[name], reference.results[name]
    if actual is None:
        return OutputVerdict(name, np.inf, allowed, None, False, 0)
    own = reference.compare(name, actual)
    is_right, from_peer = own.error <= allowed, None
    if peer is not None:
        from_peer = reference.compare(name, actual, peer).error
        # onnxruntime rounds too, and its sigmoid errs by as much however small the result.
        is_right &= from_peer <= (2 * allowed + _PEER_ERROR / magnitude(expected) if allowed else 0)
    return OutputVerdict(name, own.error, allowed, from_peer, bool(is_right), own.ties)
