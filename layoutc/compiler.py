"""From a model to a library."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from layoutc import passes
from layoutc.batching import Batching, digest
from layoutc.caching import keep_caches
from layoutc.calibration import Calibration, calibrate
from layoutc.codegen import (
    BatchAxes,
    Bundle,
    Destination,
    Entry,
    Program,
    Progress,
    Target,
    Tune,
    Variant,
    plan_program,
    quietly,
    target_named,
    write_variants,
)
from layoutc.codegen.plan.node_order import Exchanges
from layoutc.errors import BuildError, UsageError
from layoutc.frontends.model_graph import ModelGraph
from layoutc.ir import Graph, to_text, verify
from layoutc.ir.control import everywhere
from layoutc.passes import STANDARD, Pipeline
from layoutc.passes.checked import run_checked
from layoutc.passes.make_at_load import MakeAtLoad
from layoutc.passes.pipeline import choices_under, kernels_of, steps_of
from layoutc.passes.quantisation.narrow_weights import RoundWeights, StoredWeights
from layoutc.passes.selection import Choices
from layoutc.passes.standard import TO_INTEGERS
from layoutc.runtime import Model, load

ROUNDING = "quantise", "round-weights"  # the passes that change what a model computes, when asked
_BEFORE_QUANTISING = "fold-batch-norm"


@dataclass(frozen=True)
class Compiler:
    """A target and the user's options, which take a graph through passes to a library."""

    target: Target
    choices: Choices = field(default_factory=Choices)
    pipeline: Pipeline = STANDARD
    tune: bool = False
    dump: Path | None = None
    progress: Progress = quietly
    keep_cache: bool = False

    def __post_init__(self) -> None:
        self.target.kernels.adopt(kernels_of(self.pipeline))
        if self.choices.at_load and self.target.emitter.runtime != "cpu":
            raise UsageError(
                "only a CPU's library makes weights as it loads, or stores them in fewer bits "
                "than it multiplies. On CUDA, --precision fp16 or int8 makes a smaller one."
            )

    @property
    def name(self) -> str:
        """Of all that its libraries run on."""
        return ", ".join(self.target.variants) or self.target.machine.name

    def storing(self, weights: StoredWeights) -> Self:
        """With weights that are rounded to so few bits, and stored in them."""
        if weights == "fp32":
            return self
        pipeline = self.pipeline.then(RoundWeights(weights))
        return replace(self, pipeline=pipeline, choices=replace(self.choices, at_load=True))

    def calibrated(
        self, graph: Graph, sources: Any, options: Mapping[str, Any]
    ) -> tuple[Self, Calibration]:
        """One that quantises this graph, by what it sees on this machine's CPU."""
        names, batching = self.pipeline.names, Batching.of(graph)
        last = _BEFORE_QUANTISING if _BEFORE_QUANTISING in names else ["read", *names][-1]
        _, sized = batching.graphs[0]
        folded = next(x for name, x in self.stages(sized, self.pipeline) if name == last)
        shapes = {name: value.shape for name, value in sized.inputs.items() if value.shape}
        leading = {name: 0 for name, x in shapes.items() if x[0] == next(iter(shapes.values()))[0]}
        self.progress("Calibrating", 0, 1)
        axes = leading if batching.axes.why_fixed else batching.axes.inputs
        calibration = calibrate(folded, axes, sources, options, self._on_host)
        steps = calibration.quantise, *TO_INTEGERS, passes.FoldConstants()
        pipeline = self.pipeline.after(last, *steps) if names else self.pipeline.then(*steps)
        return replace(self, pipeline=pipeline), calibration

    def _on_host(self, graph: Graph) -> Model:
        """Of a graph that has been through the first passes, to be run just as it is."""
        pipeline = STANDARD.with_kernels(*kernels_of(self.pipeline))
        compiler = Compiler(target_named("cpu"), pipeline=pipeline, progress=self.progress)
        with tempfile.TemporaryDirectory() as folder:
            selected = compiler.folded(compiler.optimised(graph, compiler.select))
            compiler.target.write_trial(selected, path := Path(folder, "model.so"), self.progress)
            return load(path)

    @property
    def rounds_model(self) -> bool:
        return any(name in ROUNDING for name in self.pipeline.names)

    def rounded(self, graph: Graph) -> Graph:
        """The graph with all the rounding that was asked for, which a library should then match."""
        last = [name for name in self.pipeline.names if name in ROUNDING][-1:]
        stages = self.stages(graph, self.pipeline) if last else ()
        return next((x for name, x in stages if name in last), graph)

    def folded(self, selected: Graph) -> Graph:
        """With its weights as the library holds them."""
        for step in self._after_selection:
            selected = everywhere(step, selected)
        return selected

    @property
    def _after_selection(self) -> list[Callable[[Graph], Graph]]:
        return [*[MakeAtLoad()] * self.choices.at_load, passes.FoldConstants()]

    @property
    def select(self) -> passes.Select:
        choices = choices_under(self.pipeline, self.choices)
        kernels, benchmarker = self.target.kernels, self.target.benchmarker
        if not self.tune:
            return passes.Select(kernels, choices)
        if benchmarker is None:
            name = self.target.machine.name
            raise UsageError(f"tuning measures on this machine's CPU, which cannot run {name}")
        return Tune(kernels, choices, benchmarker=benchmarker, progress=self.progress)

    @property
    def before_selection(self) -> Pipeline:
        return self.pipeline.then(*self.target.passes)

    def stages(self, graph: Graph, pipeline: Pipeline) -> Iterator[tuple[str, Graph]]:
        """The graph as it is given, and after each pass."""
        verify(graph)
        yield "read", graph
        for done, (name, step) in enumerate(steps_of(pipeline)):
            self.progress("Optimising", done, len(pipeline.names))
            yield name, (graph := run_checked(name, step, graph))

    def optimised(self, graph: Graph, *last: Callable[[Graph], Graph]) -> Graph:
        stages = self.stages(graph, self.before_selection.then(*last))
        for number, (name, graph) in enumerate(stages):
            if self.dump:
                _write_text(self.dump / f"{number:02}-{name.replace('/', '-')}.ir", to_text(graph))
        return graph

    def program(
        self,
        graph: Graph,
        state: Mapping[str, int] | None = None,
        exchanges: Exchanges | None = None,
    ) -> Program:
        graph = self.optimised(graph, self.select, *self._after_selection)
        self.progress("Scheduling kernels", 0, 1)
        return plan_program(graph, self.target.kernels, state, exchanges)

    def build(self, graph: Graph, destination: Destination, batch: Sequence[int] = ()) -> Bundle:
        variants = self.variants(graph, batch)
        write_variants(variants, destination, self.progress)
        return variants[0].bundle

    def variants(self, graph: Graph, batch: Sequence[int]) -> list[Variant]:
        """The graph as it is planned for each of the target's processors."""
        verify(graph)
        if isinstance(graph, ModelGraph):
            graph.proportions.warn_unless_uniform()
        compilers = [
            replace(self, target=target, dump=self.dump and self.dump / name.removeprefix("cpu:"))
            for name, target in self.target.variants.items()
        ]
        return [x._variant(graph, batch) for x in compilers or [self]]

    def _variant(self, graph: Graph, batch: Sequence[int]) -> Variant:
        bundle = self._decoder(graph, batch) if self.keep_cache else self._bundle(graph, batch)
        return Variant(bundle, self.target.emitter)

    def _decoder(self, graph: Graph, batch: Sequence[int]) -> Bundle:
        if batch:
            raise UsageError("a kept cache has one batch size. Set that with --shape, not --batch.")
        kept = keep_caches(graph)
        entry = Entry("run", 1, self.program(kept.graph, kept.offsets))
        axes = BatchAxes(why_fixed="it keeps a cache")
        return Bundle([entry], axes, digest=digest(graph), state=kept.state)

    def _bundle(self, graph: Graph, batch: Sequence[int]) -> Bundle:
        def entry(size: int, sized: Graph) -> Entry:
            dump = self.dump / f"batch-{size}" if self.dump and len(batch) > 1 else self.dump
            return Entry("run", size, replace(self, dump=dump).program(sized))

        entries, axes = Batching.of(graph, batch).compiled(entry)
        shares = graph.gpu_shares if isinstance(graph, ModelGraph) else {}
        return Bundle(entries, axes, shares, digest(graph))


def _write_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None
