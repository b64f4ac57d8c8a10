"""Holding a compiled model against references, and finding where it leaves them."""

import itertools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from layoutc.batching import Batching
from layoutc.compiler import Compiler
from layoutc.errors import LayoutcError
from layoutc.frontends.model_graph import ModelGraph
from layoutc.insight.peer import onnxruntime_results
from layoutc.insight.ranges import At, Ranges, first_accepting
from layoutc.insight.references import Reference, distance, magnitude
from layoutc.ir import Array, Graph, Shape, Value, interpret
from layoutc.ir.binding import Binding
from layoutc.ir.control import everywhere
from layoutc.passes import FoldConstants
from layoutc.passes.selection.problem import writes
from layoutc.runtime import Model, load

Arrays = Mapping[str, Array]
Peer = Callable[[Arrays], tuple[Arrays, str | None]]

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


def verify_model(
    graph: Graph,
    compiler: Compiler,
    given: Mapping[str, Array],
    file: Path | None = None,
    precision: str = "fp32",
    device: int = 0,
    at: At | None = None,
) -> Verdict:
    """Each output's verdict is its worst. `at`, or the shapes `given`, leave one size to try."""
    at = {**(at or {}), **{name: array.shape for name, array in given.items()}}
    builds, _ = Batching.of(graph).compiled(lambda _, own: _Build(own, compiler, device))
    worst: dict[str, OutputVerdict] = {}
    tried: list[str] = []
    for build, sizes in _trials(builds, at):
        ranges = Ranges.of(build.graph)
        inputs = _seeded(graph, ranges.shapes(sizes)) | dict(given)
        tried += [ranges.spelled(sizes)] if sizes else []
        try:
            verdict = build.verdict(inputs, precision, partial(onnxruntime_results, file, graph))
        except LayoutcError as error:
            if not sizes:
                raise
            raise type(error)(f"at {tried[-1]}, {error}") from None
        if not verdict.is_right:
            return replace(verdict, sizes=tried)
        for output in verdict.outputs:
            worst[output.name] = max(output, worst.get(output.name, output), key=lambda x: x.error)
    return Verdict(list(worst.values()), None, verdict.note, tried)


class _Build:
    """A graph that is compiled once, to be run at any of its sizes."""

    def __init__(self, graph: Graph, compiler: Compiler, device: int) -> None:
        self.graph, self._compiler, self._device = graph, compiler, device
        self._optimised = compiler.optimised(graph)
        self._plan, _ = compiler.select.problem(self._optimised).solve()
        self._model = self._returning(self._optimised.outputs)

    def verdict(self, inputs: Arrays, precision: str, peer_of: Peer) -> Verdict:
        actual = self._model.run(inputs)
        self._compiler.progress("Interpreting", 0, 1)
        reference = Reference(self.graph, inputs, precision)
        peer, note = peer_of(inputs)
        outputs = [_judged(x, actual.get(x), reference, peer.get(x)) for x in self.graph.outputs]
        if all(output.is_right for output in outputs):
            return Verdict(outputs, None, note)
        culprit = self._guilty_kernel(inputs, precision)
        culprit = culprit or _guilty_pass(self.graph, self._compiler, inputs, reference)
        return Verdict(outputs, culprit, note)

    def _returning(self, outputs: Mapping[str, Value]) -> Model:
        """With the same kernels, whichever values are returned."""
        compiler = self._compiler
        selected = compiler.select.apply(Graph(self._optimised.nodes, outputs), self._plan)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "model.so")
            compiler.target.write_trial(
                everywhere(FoldConstants(), selected), library, compiler.progress
            )
            return load(library, device=self._device)

    def _guilty_kernel(self, inputs: Arrays, precision: str) -> str | None:
        plan = self._plan
        kernels = {value: c.algorithm for node, c in plan.items() for value, _ in writes(node, c)}
        values = {str(at): value for at, value in enumerate(kernels)}
        expected = Reference(Graph(self._optimised.nodes, values), inputs, precision)
        for name, array in self._returning(values).run(inputs).items() if values else ():
            if not expected.accepts(name, array):
                culprit = f"The first layer that diverges is {_named(values[name])}"
                return f"{culprit}, in its kernel {kernels[values[name]]}."
        return None


def _trials(builds: Sequence[_Build], at: At) -> list[tuple[_Build, Binding]]:
    ranges = [Ranges.of(build.graph) for build in builds]
    if not at:
        return [(build, x) for build, own in zip(builds, ranges, strict=True) for x in own.trials()]
    chosen = first_accepting(ranges, at)
    return [(builds[chosen], ranges[chosen].at(at))]


def _seeded(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Floats from 0 to 1 and zeros for the rest, unless an input has bounds."""
    random, inputs = np.random.default_rng(0), {}
    bounds = graph.bounds if isinstance(graph, ModelGraph) else {}
    for name, shape in shapes.items():
        dtype = graph.inputs[name].type.dtype
        low, high = bounds.get(name, (0, dtype.is_float))
        values = low + random.random(shape) * (high - low)
        inputs[name] = np.asarray(values if dtype.is_float else np.ceil(values), dtype.numpy)
    return inputs


def _judged(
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


def _guilty_pass(
    graph: Graph, compiler: Compiler, inputs: Mapping[str, Array], reference: Reference
) -> str:
    stages = compiler.stages(graph, compiler.before_selection)
    for (_, before), (name, after) in itertools.pairwise(stages):
        results = interpret(after, inputs)
        if all(x in results and reference.accepts(x, results[x]) for x in reference.results):
            continue
        old, new = (interpret(Graph(x.nodes, _by_layer(x)), inputs) for x in (before, after))
        limit = max(reference.allowed.values())
        alike = (x for x in new if x in old and old[x].shape == new[x].shape)
        layer = next((x for x in alike if distance(new[x], old[x]) > limit), None)
        where = f" The first layer that diverges is {layer!r}." if layer else ""
        return f"The pass {name} changes the results.{where}"
    return (
        "Every kernel and pass agrees with the reference: errors add up, or the model is misread."
    )


def _by_layer(graph: Graph) -> dict[str, Value]:
    """Each layer's last value. A fused node stands for the last of its layers."""
    return {x.sources[-1]: x.outputs[0] for x in graph.nodes if x.sources and x.inputs}


def _named(value: Value) -> str:
    return ", ".join(map(repr, value.node.sources)) or f"a {value.node.op.mnemonic}"
