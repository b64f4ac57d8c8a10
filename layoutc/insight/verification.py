"""Holding a compiled model against references, and finding where it leaves them."""

import itertools
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from layoutc.batching import Batching
from layoutc.codegen import Destination
from layoutc.compiler import ROUNDING, Compiler
from layoutc.errors import LayoutcError, UsageError
from layoutc.insight.decoding import decoding_verdicts
from layoutc.insight.peer import Peer, onnxruntime_results
from layoutc.insight.quantisation import greatest_loss
from layoutc.insight.ranges import At, Ranges, first_accepting
from layoutc.insight.references import Reference, distance
from layoutc.insight.verdicts import Verdict, judged, seeded_inputs, worst_of
from layoutc.ir import Array, Graph, Value, interpret
from layoutc.ir.binding import Binding
from layoutc.passes.selection.problem import writes
from layoutc.placement.compiler import PlacedCompiler
from layoutc.runtime import load

Arrays = Mapping[str, Array]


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
    # onnxruntime would run the model as it is in its file.
    peer = partial(onnxruntime_results, None if compiler.rounds_model else file, graph)
    if compiler.keep_cache:
        if at:
            raise UsageError("a kept cache is checked over seeded runs, so drop --at and --input")
        return worst_of(decoding_verdicts(graph, compiler, precision, device, peer))

    def verdict(build: _Build, sizes: Binding) -> tuple[str, Verdict]:
        ranges = Ranges.of(build.graph)
        inputs = seeded_inputs(graph, ranges.shapes(sizes)) | dict(given)
        label = ranges.spelled(sizes) or ("a batch of 1" if len(builds) > 1 else "")
        try:
            return label, build.verdict(inputs, precision, peer)
        except LayoutcError as error:
            raise type(error)(f"at {label}, {error}" if label else error) from None

    def build(_: int, sized: Graph) -> _Build:
        if isinstance(compiler, PlacedCompiler):
            return _PlacedBuild(graph, sized, compiler, folder)
        return _SelectedBuild(sized, compiler, device, folder)

    with tempfile.TemporaryDirectory() as folder:
        builds, _ = Batching.of(graph).compiled(build)
        return worst_of(itertools.starmap(verdict, _trials(builds, at)))


class _Build(ABC):
    """A graph that is compiled once, to be run at any of its sizes."""

    def __init__(self, graph: Graph, compiler: Compiler) -> None:
        self.graph, self._compiler, self._rounded = graph, compiler, compiler.rounded(graph)

    @abstractmethod
    def _run(self, inputs: Arrays) -> Arrays: ...

    @abstractmethod
    def _culprit(self, inputs: Arrays, precision: str, reference: Reference) -> str: ...

    def verdict(self, inputs: Arrays, precision: str, peer_of: Peer) -> Verdict:
        actual = self._run(inputs)
        self._compiler.progress("Interpreting", 0, 1)
        reference = Reference(self._rounded, inputs, precision)
        peer, note = peer_of(inputs)
        notes = note, self._from_float(inputs, actual), greatest_loss(self._rounded, inputs)
        note = "\n".join(filter(None, notes)) or None
        outputs = [judged(x, actual.get(x), reference, peer.get(x)) for x in self.graph.outputs]
        if all(output.is_right for output in outputs):
            return Verdict(outputs, None, note)
        return Verdict(outputs, self._culprit(inputs, precision, reference), note)

    def _from_float(self, inputs: Arrays, actual: Arrays) -> str | None:
        if self._rounded is self.graph:
            return None
        exact = interpret(self.graph, inputs)
        error = max(
            distance(actual[name], array) for name, array in exact.items() if name in actual
        )
        return (
            f"The reference is the model as it is rounded. The model as given is {error:.1e} away."
        )


class _PlacedBuild(_Build):
    """For several devices."""

    def __init__(self, model: Graph, graph: Graph, compiler: PlacedCompiler, folder: str) -> None:
        super().__init__(graph, compiler)
        library = Path(tempfile.mkdtemp(dir=folder), "model.so")
        compiler.build(model, Destination(library, "model"))
        self._model = load(library)

    def _run(self, inputs: Arrays) -> Arrays:
        return self._model.run(inputs)

    def _culprit(self, inputs: Arrays, precision: str, reference: Reference) -> str:
        return "To find the layer that diverges, verify with --target cpu, and with --target cuda."


class _SelectedBuild(_Build):
    """For one device, with a plan that stays while other values are returned."""

    def __init__(self, graph: Graph, compiler: Compiler, device: int, folder: str) -> None:
        super().__init__(graph, compiler)
        self._device, self._folder, self._optimised = device, folder, compiler.optimised(graph)
        self._plan, _ = compiler.select.problem(self._optimised).solve()
        self._whole = self._returning(self._optimised.outputs)

    def _run(self, inputs: Arrays) -> Arrays:
        return self._whole(inputs)

    def _culprit(self, inputs: Arrays, precision: str, reference: Reference) -> str:
        kernel = self._guilty_kernel(inputs, precision)
        return kernel or _guilty_pass(self.graph, self._compiler, inputs, reference)

    def _returning(self, outputs: Mapping[str, Value]) -> Callable[[Arrays], dict[str, Array]]:
        """With the same kernels, whichever values are returned."""
        compiler = self._compiler
        selected = compiler.select.apply(Graph(self._optimised.nodes, outputs), self._plan)
        library = Path(tempfile.mkdtemp(dir=self._folder), "model.so")
        compiler.target.write_trial(compiler.folded(selected), library, compiler.progress)
        # Each is a context's first run, as the interpreter's is, since random ops count the runs.
        return lambda inputs: load(library, device=self._device).run(inputs)

    def _guilty_kernel(self, inputs: Arrays, precision: str) -> str | None:
        plan = self._plan
        kernels = {value: c.algorithm for node, c in plan.items() for value, _ in writes(node, c)}
        values = {str(at): value for at, value in enumerate(kernels)}
        expected = Reference(Graph(self._optimised.nodes, values), inputs, precision)
        for name, array in self._returning(values)(inputs).items() if values else ():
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


def _guilty_pass(
    graph: Graph, compiler: Compiler, inputs: Mapping[str, Array], reference: Reference
) -> str:
    stages = compiler.stages(graph, compiler.before_selection)
    pairs = list(itertools.pairwise(stages))
    first = max((at + 1 for at, (_, (name, _)) in enumerate(pairs) if name in ROUNDING), default=0)
    for (_, before), (name, after) in pairs[first:]:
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
