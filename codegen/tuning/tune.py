"""Costs from measurements of candidates as they run inside their network.

A kernel timed alone finds its weights in cache, and is up to 40% faster than it will be. So each
trial is the whole network, with every node trying another of its candidates.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from layoutc.codegen.cache import Cache, key_of
from layoutc.codegen.cpu import CpuTarget
from layoutc.codegen.cpu.machine import host, host_model
from layoutc.codegen.emit.library import Destination, Progress, write_library
from layoutc.codegen.plan.bundle import Bundle
from layoutc.codegen.plan.program import plan_program
from layoutc.codegen.targets import AnyTarget
from layoutc.errors import UsageError
from layoutc.ir import Array, Graph, Node
from layoutc.ops import Dimshuffle
from layoutc.passes import Select
from layoutc.passes.blank_weights import BlankWeights
from layoutc.passes.selection import Candidate, LayoutChoice
from layoutc.passes.selection.problem import Plan, Problem, boundary
from layoutc.runtime.profiler import Profiler

_BREADTH = 6  # schedules of each algorithm
_TRIALS = 12  # for each node, in each layout
_HOPELESS = 1.6  # times the best analytic cost
_SAMPLES = 7
_PAGE = 4096
_LAYOUTS: tuple[LayoutChoice, ...] = ("auto", "blocked", "nhwc")

Samples = dict[str, list[float]]  # milliseconds of a core, by key


def require_tunable(target: AnyTarget) -> CpuTarget:
    if not isinstance(target, CpuTarget) or not host().can_run(target.machine):
        raise UsageError(
            f"tuning measures on this machine's CPU, which cannot run {target.machine.name}"
        )
    return target


@dataclass(frozen=True)
class Tune(Select):
    """`Select`, from measured costs."""

    target: CpuTarget
    progress: Progress = field(kw_only=True)

    def problem(self, graph: Graph) -> Problem:
        """Conversions and views keep their analytic costs."""
        analytic = Select(self.target, self.choices).problem(graph)
        times = self._times(graph) if analytic.offers else {}
        cycles = sum(c.cost for _, c in times) / (sum(times.values()) or 1)
        offers = {node: [c for c in own if not c.cost] for node, own in analytic.offers.items()}
        for (node, candidate), time in times.items():
            offers[node].append(replace(candidate, cost=time * cycles))
        return replace(analytic, offers=offers)

    def _times(self, graph: Graph) -> dict[tuple[Node, Candidate], float]:
        layouts = _LAYOUTS if self.choices.layout == "auto" else (self.choices.layout,)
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
        self._measure(graph, due, samples, cache)

        # Other programs only ever slow a run down, so the faster samples are the truer.
        return {pick: float(np.quantile(samples[key], 0.3)) for pick, key in keys.items()}

    def _trials(self, graph: Graph, layout: LayoutChoice) -> Iterator[Plan]:
        """The best plan for a layout by the analytic model, and others with the same layouts."""
        choices = replace(self.choices, layout=layout)
        base, _ = Select(self.target, choices).problem(graph).solve()
        shortlists = {}
        for node, chosen in base.items():
            offered = self.offers(node, replace(choices, breadth=_BREADTH))
            alike = [c for c in offered if boundary(node, c) == boundary(node, chosen)]
            hopeful = [c for c in alike if c.cost <= _HOPELESS * chosen.cost]
            shortlists[node] = _varied(hopeful)[:_TRIALS]
        for turn in range(max(map(len, shortlists.values()))):
            yield {node: own[turn % len(own)] for node, own in shortlists.items()}

    def _key(self, node: Node, candidate: Candidate) -> str:
        constants = [value.constant is not None for value in node.inputs]
        layouts = candidate.inputs, candidate.outputs
        where = host_model(), _thread_counts(), self.target.machine.name
        return key_of(where, node.op, node.input_types, constants, candidate.algorithm, layouts)

    def _measure(
        self,
        graph: Graph,
        trials: Sequence[tuple[Plan, Mapping[Node, str]]],
        samples: Samples,
        cache: Cache,
    ) -> None:
        """Trials take turns, so that the machine's changing speed touches all alike."""
        with tempfile.TemporaryDirectory() as folder:
            built = []
            for done, (plan, keys) in enumerate(trials):
                self.progress("Building trials", done, len(trials))
                built.append(self._built(graph, plan, keys, Path(folder, f"trial{done}.so")))
            weights = _zeros(max((trial.weight_bytes for trial in built), default=0))
            arena = _zeros(max((trial.arena_bytes for trial in built), default=0))
            loaded = [
                [Profiler(x.path, n, weights, arena) for n in _thread_counts()] for x in built
            ]

        counts = (len(samples.get(key, [])) for trial in built for key, _ in trial.kernels)
        for done in range(min(counts, default=_SAMPLES), _SAMPLES):
            self.progress("Measuring", done, _SAMPLES)
            taken: Samples = {}
            for trial, profilers in zip(built, loaded, strict=True):
                runs = zip(profilers, _thread_counts(), strict=True)
                times = np.mean([x.milliseconds() * threads for x, threads in runs], axis=0)
                for key, kernel in trial.kernels:
                    taken.setdefault(key, []).append(0 if kernel is None else times[kernel])
            fresh = [key for key in taken if len(samples.setdefault(key, [])) < _SAMPLES]
            for key in fresh:
                samples[key].append(float(np.median(taken[key])))
            cache.put({key: json.dumps(samples[key]).encode() for key in fresh})

    def _built(self, graph: Graph, plan: Plan, keys: Mapping[Node, str], path: Path) -> "_Trial":
        # Each node carries its key in place of its layers, to be found again in the program.
        selected = self.apply(graph, plan, {x: (key,) for x, key in keys.items()})
        program = plan_program(BlankWeights()(selected), self.target)
        destination = Destination.checked(path, "model")
        weight_bytes = write_library(Bundle.of(program), destination, lambda *_: None, blank=True)
        own = ((at, x) for at, x in enumerate(program.nodes) if not isinstance(x.op, Dimshuffle))
        running = [(node.sources[0], at) for at, node in own]
        idle = set(keys.values()) - {key for key, _ in running}
        kernels = [*running, *((key, None) for key in idle)]
        return _Trial(path, kernels, weight_bytes, program.arena_bytes)


@dataclass(frozen=True)
class _Trial:
    path: Path
    kernels: list[tuple[str, int | None]]  # keys, and the kernels that they stand for, if any
    weight_bytes: int
    arena_bytes: int


def _varied(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The best of each algorithm, and then all by cost."""
    ranked = sorted(candidates, key=lambda c: c.cost)
    leaders = {(c.algorithm.name, c.op): c for c in reversed(ranked)}
    return list(dict.fromkeys([*sorted(leaders.values(), key=lambda c: c.cost), *ranked]))


def _thread_counts() -> list[int]:
    """A library runs on any number of threads, so it is tuned for one and for all."""
    return sorted({1, len(os.sched_getaffinity(0))})


def _zeros(nbytes: int) -> Array:
    """Memory that all trials share. Pages that were never written would all be one."""
    memory = np.empty(nbytes + _PAGE, np.uint8)
    memory.fill(0)
    return memory[-memory.ctypes.data % _PAGE :]
