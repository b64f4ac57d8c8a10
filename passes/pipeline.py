"""The passes that run before selection, as a value that users change."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, get_args

from layoutc.errors import UsageError
from layoutc.passes.fuse_statistics import FuseStatistics
from layoutc.passes.rewriter import Pass
from layoutc.passes.selection import Choices, LayoutChoice, Pin


def name_of(step: Pass) -> str:
    """`FoldBatchNorm()` and `def fold_batch_norm` are both "fold-batch-norm"."""
    name = getattr(step, "__name__", type(step).__name__)
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()


@dataclass(frozen=True)
class Pipeline:
    """Each method gives a new pipeline. A name that is taken gets a number after it."""

    _steps: tuple[tuple[str, Pass], ...] = ()
    _pins: tuple[Pin, ...] = ()
    _kernels: tuple[type[Any], ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._steps]

    def then(self, *steps: Pass) -> Pipeline:
        return self._inserted(len(self._steps), steps)

    def before(self, name: str, *steps: Pass) -> Pipeline:
        return self._inserted(self._place(name), steps)

    def after(self, name: str, *steps: Pass) -> Pipeline:
        return self._inserted(self._place(name) + 1, steps)

    def without(self, *names: str) -> Pipeline:
        places = set(map(self._place, names))
        return replace(
            self, _steps=tuple(x for at, x in enumerate(self._steps) if at not in places)
        )

    def replacing(self, name: str, step: Pass) -> Pipeline:
        return self.without(name)._inserted(self._place(name), (step,))

    def pinning(
        self, layer: str, *, layout: LayoutChoice = "auto", algorithm: str | None = None
    ) -> Pipeline:
        """Hold the kernels of one of the model's layers to a layout, an algorithm, or both."""
        if layout not in get_args(LayoutChoice):
            allowed = ", ".join(get_args(LayoutChoice))
            raise UsageError(f"layout must be one of {allowed}, not {layout!r}")
        return replace(self, _pins=(*self._pins, Pin(layer, layout, algorithm)))

    def with_kernels(self, *kernels: type[Any]) -> Pipeline:
        """Offer more kernels to selection, on the target that each is written for."""
        return replace(self, _kernels=(*self._kernels, *kernels))

    def _place(self, name: str) -> int:
        if name not in self.names:
            raise UsageError(f"there is no pass {name!r}. The passes are {', '.join(self.names)}.")
        return self.names.index(name)

    def _inserted(self, at: int, steps: tuple[Pass, ...]) -> Pipeline:
        taken, named = set(self.names), []
        for step in steps:
            if not callable(step):
                raise UsageError(f"a pass is a function from graph to graph, not {step!r}")
            numbered = (f"{name_of(step)}-{number}" for number in range(2, len(taken) + 3))
            name = next(x for x in (name_of(step), *numbered) if x not in taken)
            taken.add(name)
            named.append((name, step))
        return replace(self, _steps=(*self._steps[:at], *named, *self._steps[at:]))


# These are functions, because a method would be a promise to users.
def steps_of(pipeline: Pipeline) -> tuple[tuple[str, Pass], ...]:
    return pipeline._steps


def choices_under(pipeline: Pipeline, choices: Choices) -> Choices:
    statistics = any(isinstance(step, FuseStatistics) for _, step in pipeline._steps)
    return replace(choices, pins=pipeline._pins, statistics=statistics)


def kernels_of(pipeline: Pipeline) -> tuple[type[Any], ...]:
    return pipeline._kernels
