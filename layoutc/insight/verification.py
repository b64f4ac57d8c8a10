"""Holding a compiled model against references, and finding where it leaves them."""

import itertools
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layoutc.compiler import Compiler
from layoutc.insight.peer import onnxruntime_results
from layoutc.insight.references import Reference, distance, magnitude
from layoutc.ir import Array, Graph, Value, interpret
from layoutc.passes import FoldConstants
from layoutc.passes.selection.problem import writes
from layoutc.runtime import load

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
) -> Verdict:
    """Inputs that are not `given` are seeded: floats from 0 to 1, and zeros for the rest."""
    random = np.random.default_rng(0)
    inputs = {
        name: np.asarray(random.random(x.shape) * x.type.dtype.is_float, x.type.dtype.numpy)
        for name, x in graph.inputs.items()
    } | dict(given)
    optimised = compiler.optimised(graph)
    plan, _ = compiler.select.problem(optimised).solve()

    def run(outputs: Mapping[str, Value]) -> dict[str, Array]:
        """With the same kernels, whichever values are returned."""
        selected = compiler.select.apply(Graph(optimised.nodes, outputs), plan)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "model.so")
            compiler.target.write_trial(FoldConstants()(selected), library, compiler.progress)
            return load(library, device=device).run(inputs)

    actual = run(optimised.outputs)
    compiler.progress("Interpreting", 0, 1)
    reference = Reference(graph, inputs, precision)
    peer, note = onnxruntime_results(file, graph, inputs)
    outputs = [_judged(name, actual.get(name), reference, peer.get(name)) for name in graph.outputs]
    if all(output.is_right for output in outputs):
        return Verdict(outputs, None, note)

    kernels = {value: c.algorithm for node, c in plan.items() for value, _ in writes(node, c)}
    values = {str(at): value for at, value in enumerate(kernels)}
    expected = Reference(Graph(optimised.nodes, values), inputs, precision)
    for name, array in run(values).items() if values else ():
        if not expected.accepts(name, array):
            culprit = f"The first layer that diverges is {_named(values[name])}"
            return Verdict(outputs, f"{culprit}, in its kernel {kernels[values[name]]}.", note)
    return Verdict(outputs, _guilty_pass(graph, compiler, inputs, reference), note)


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
