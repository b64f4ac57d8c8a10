"""Holding a compiled model against references, and finding where it leaves them."""

import importlib.util
import itertools
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layoutc.codegen import Bundle, Destination, plan_program, write_library
from layoutc.compiler import Compiler
from layoutc.frontends.files import Format, format_of
from layoutc.insight.references import Reference, distance
from layoutc.ir import Array, Graph, Value, interpret
from layoutc.passes import FoldConstants
from layoutc.runtime import load

_PEER_ERROR = 2.0**-21


@dataclass(frozen=True)
class Output:
    name: str
    error: float
    allowed: float
    from_onnxruntime: float | None
    is_right: bool


@dataclass(frozen=True)
class Verdict:
    outputs: list[Output]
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
        program = plan_program(FoldConstants()(selected), compiler.target)
        with tempfile.TemporaryDirectory() as folder:
            destination = Destination.checked(Path(folder, "model.so"), None)
            write_library(Bundle.of(program), destination, compiler.progress)
            return load(destination.library, device=device).run(inputs)

    actual = run(optimised.outputs)
    compiler.progress("Interpreting", 0, 1)
    reference, (peer, note) = (
        Reference.of(graph, inputs, precision),
        _onnxruntime(file, graph, inputs),
    )
    outputs = [_judged(name, actual.get(name), reference, peer.get(name)) for name in graph.outputs]
    if all(output.is_right for output in outputs):
        return Verdict(outputs, None, note)

    values = {str(at): value for at, value in enumerate(x for node in plan for x in node.outputs)}
    expected = Reference.of(Graph(optimised.nodes, values), inputs, precision)
    for name, array in run(values).items() if values else ():
        if not expected.accepts(name, array):
            node = values[name].node
            culprit = f"The first layer that diverges is {_named(values[name])}"
            return Verdict(outputs, f"{culprit}, in its kernel {plan[node].algorithm}.", note)
    return Verdict(outputs, _guilty_pass(graph, compiler, inputs, reference), note)


def _judged(name: str, actual: Array | None, reference: Reference, peer: Array | None) -> Output:
    allowed, expected = reference.allowed[name], reference.results[name]
    error = np.inf if actual is None else distance(actual, expected)
    from_peer = None if peer is None or actual is None else distance(actual, peer)
    # onnxruntime rounds too, and its sigmoid errs by as much however small the result.
    largest = np.abs(np.nan_to_num(expected, posinf=0, neginf=0), dtype=float).max(initial=0) or 1
    peer_agrees = (from_peer or 0) <= 2 * allowed + _PEER_ERROR / largest
    return Output(name, error, allowed, from_peer, bool(error <= allowed and peer_agrees))


def _onnxruntime(
    file: Path | None, graph: Graph, inputs: Mapping[str, Array]
) -> tuple[dict[str, Array], str | None]:
    """Its results, or why there are none."""
    if not file or format_of(file) is not Format.ONNX:
        return {}, None
    if not importlib.util.find_spec("onnxruntime"):
        return {}, "onnxruntime is not installed, so the reading of the model is unchecked."
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    try:
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs() if output.name in graph.outputs]
        return dict(
            zip(names, session.run(names, dict(inputs)) if names else [], strict=True)
        ), None
    except Exception as error:  # its errors share no base class
        return {}, f"onnxruntime cannot run the model: {error}"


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
