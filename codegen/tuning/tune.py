"""Costs from measurements of candidates as they run inside their network.

A kernel timed alone finds its weights in cache, and is up to 40% faster than it will be. So each
trial is the whole network, with every node trying another of its candidates.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from layoutc.codegen.cache import Cache, key_of
from layoutc.codegen.emit.library import Progress
from layoutc.codegen.plan.buffer_assignment import input_symbols
from layoutc.codegen.tuning.benchmarker import Benchmarker, Trial
from layoutc.errors import ModelError
from layoutc.ir import Graph, Node
from layoutc.ir.binding import symbols_in
from layoutc.ir.control import bodies_of
from layoutc.ops import Dimshuffle
from layoutc.passes import Select
from layoutc.passes.blank_weights import BlankWeights
from layoutc.passes.selection import Candidate, LayoutChoice, former_names
from layoutc.passes.selection.problem import Plan, Problem, boundary

_BREADTH = 6  # schedules of each algorithm
_TRIALS = 12  # for each node, in each layout
_HOPELESS = 1.6  # times the best analytic cost
_SAMPLES = 7

Samples = dict[str, list[float]]  # milliseconds, by key


@dataclass(frozen=True)
class Tune(Select):
    """`Select`, from measured costs."""

    benchmarker: Benchmarker = field(kw_only=True)
    progress: Progress = field(kw_only=True)

    def problem(self, graph: Graph) -> Problem:
        """Conversions and views keep their analytic costs.

        So do nodes whose sizes depend on data, since a trial's made-up data gives unusual ones.
        """
        if holder := next((node for node in graph.nodes if bodies_of(node.op)), None):
            raise ModelError(f"tuning cannot measure {holder}, whose work is decided in each run")
        analytic = Select(self.kernels, self.choices).problem(graph)
        times = self._times(graph) if analytic.offers else {}
        given = set(input_symbols(graph))
        unmeasured = {node for node in analytic.offers if not given.issuperset(symbols_in(node))}
        times = {pick: time for pick, time in times.items() if pick[0] not in unmeasured}
        cycles = sum(c.cost for _, c in times) / (sum(times.values()) or 1)
        offers = {
            node: [c for c in own if node in unmeasured or not c.cost]
            for node, own in analytic.offers.items()
        }
        for (node, candidate), time in times.items():
            offers[node].append(replace(candidate, cost=time * cycles))
        return replace(analytic, offers=offers)

    def _times(self, graph: Graph) -> dict[tuple[Node, Candidate], float]:
        asked = self.choices.layout
        layouts = self.benchmarker.layouts if asked == "auto" else (asked,)
        plans = [plan for layout in layouts for plan in self._trials(graph, layout)]
        keys = {(node, c): self._key(node, c) for plan in plans for node, c in plan.items()}
        cache = Cache("times")
        samples = {key: json.loads(text) for key, text in cache.get(set(keys.values())).items()}
        trials = [{node: keys[node, c] for node, c in plan.items()} for plan in plans]

        # A trial that measures nothing new is left out.
        due: list[tuple[Plan, dict[Node, str]]] = []
        seen = {key for key, times in samples.items() if len(times) >= _SAMPLES}
        for plan, trial in zip(plans, trials, strict=True):
            if not seen.issuperset(trial.values()):
                due.append((plan, trial))
                seen.update(trial.values())
        if due:
            self._measure(graph, due, samples, cache)

        # Other programs only ever slow a run down, so the faster samples are the truer.
        return {pick: float(np.quantile(samples[key], 0.3)) for pick, key in keys.items()}

    def _trials(self, graph: Graph, layout: LayoutChoice) -> Iterator[Plan]:
        """The best plan for a layout by the analytic model, and others with the same layouts."""
        choices = replace(self.choices, layout=layout)
        base, _ = Select(self.kernels, choices).problem(graph).solve()
        offers = Select(self.kernels, replace(choices, breadth=_BREADTH)).offers(graph)
        shortlists, hopeless = {}, _HOPELESS * self.benchmarker.doubt
        for node, chosen in base.items():
            alike = [c for c in offers[node] if boundary(node, c) == boundary(node, chosen)]
            hopeful = [c for c in alike if c.cost <= hopeless * chosen.cost]
            shortlists[node] = _varied(hopeful)[:_TRIALS]
        for turn in range(max(map(len, shortlists.values()))):
            yield {node: own[turn % len(own)] for node, own in shortlists.items()}

    def _key(self, node: Node, candidate: Candidate) -> str:
        """Caches outlive releases, so what goes into a key must go on printing as it does."""
        node = candidate.covers.fused if candidate.covers else node
        constants = [value.constant is not None for value in node.inputs]
        layouts = candidate.inputs, candidate.outputs
        conditions, algorithm = (
            self.benchmarker.conditions,
            former_names.former(candidate.algorithm),
        )
        types = *node.input_types, *symbols_in(node)
        return key_of(conditions, node.op, types, constants, algorithm, layouts)

    def _measure(
        self,
        graph: Graph,
        trials: Sequence[tuple[Plan, Mapping[Node, str]]],
        samples: Samples,
        cache: Cache,
    ) -> None:
        """Trials take turns, so that the machine's changing speed touches all alike."""
        built = self.benchmarker.build(self._labelled(graph, trials), self.progress)
        keys = [key for _, own in trials for key in own.values()]
        fewest = min((len(samples.get(key, [])) for key in keys), default=_SAMPLES)
        for done in range(fewest, _SAMPLES):
            self.progress("Measuring", done, _SAMPLES)
            taken: Samples = defaultdict(list)
            for trial, (_, own) in zip(built, trials, strict=True):
                for key, time in _times_by_key(trial, set(own.values())):
                    taken[key].append(time)
            fresh = [key for key in taken if len(samples.setdefault(key, [])) < _SAMPLES]
            for key in fresh:
                samples[key].append(float(np.median(taken[key])))
            cache.put({key: json.dumps(samples[key]).encode() for key in fresh})

    def _labelled(
        self, graph: Graph, trials: Sequence[tuple[Plan, Mapping[Node, str]]]
    ) -> Iterator[Graph]:
        """Each node carries its key in place of its layers, to be found again in the trial."""
        for done, (plan, keys) in enumerate(trials):
            self.progress("Building trials", done, len(trials))
            selected = self.apply(graph, plan, {node: (key,) for node, key in keys.items()})
            yield BlankWeights()(selected)


def _times_by_key(trial: Trial, keys: set[str]) -> list[tuple[str, float]]:
    """Run a trial. A node that planning left with nothing to do takes no time."""
    timed = zip(trial.nodes, trial.milliseconds(), strict=True)
    times = [(node.sources[0], time) for node, time in timed if not isinstance(node.op, Dimshuffle)]
    idle = keys - {key for key, _ in times}
    return [*times, *((key, 0.0) for key in idle)]


def _varied(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The best of each algorithm, then of each of its tiles, and then all by cost."""
    ranked = sorted(candidates, key=lambda c: c.cost)
    by_name = {c.algorithm.name: c for c in reversed(ranked)}
    by_op = {(c.algorithm.name, c.op): c for c in reversed(ranked)}
    bests = (sorted(best.values(), key=lambda c: c.cost) for best in (by_name, by_op))
    return list(dict.fromkeys(itertools.chain(*bests, ranked)))
