"""Cutting a tensor into tasks and register tiles, in the order in which it lies in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.layout_options import axes_inward
from layoutc.codegen.tir.builder import Code, Expr, Span, ceil_div
from layoutc.ir import TensorType

_TASK_ELEMENTS, _MAX_TASKS = 4096, 64


@dataclass(frozen=True, eq=False)
class Patch:
    """One register tile of a sweep."""

    sweep: Sweep
    spans: Mapping[int, Span]

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = (self.sweep.row_axis, self.sweep.vector_axis)
        return self._size(rows), self._size(columns)

    def index(self, row: Expr, column: Expr) -> list[Expr]:
        within = {self.sweep.row_axis: row, self.sweep.vector_axis: column}
        return [self.spans[axis].start + within.get(axis, 0) for axis in sorted(self.spans)]

    @property
    def doubtful_axes(self) -> list[int]:
        """The axes along which this tile may reach outside the interior."""
        return [axis for axis in self.sweep.interiors if not self.spans[axis].is_interior]

    def elements(self, code: Code) -> Iterator[tuple[Expr, Expr]]:
        return code.tile(*self.shape, self.sweep.machine.lanes)

    def _size(self, axis: int | None) -> int:
        return 1 if axis is None else self.spans[axis].size


@dataclass(frozen=True)
class Sweep:
    """Vectors lie along one axis and a tile's rows along another.

    `interiors` are the stretches of axes that need no bounds checks. Along the innermost of
    these axes, the tiles within the interior get code of their own.
    """

    machine: Machine
    type: TensorType
    vector_axis: int | None
    row_axis: int | None
    rows: int
    columns: int
    interiors: Mapping[int, range] = field(default_factory=dict)
    effort: int = 1  # the work for one element, as against copying it

    @classmethod
    def over(
        cls, machine: Machine, type: TensorType, *, rows: int = 1, vectors: int = 1, effort: int = 1
    ) -> Sweep:
        """Vectors along the innermost axis, and rows along the next."""
        *_, row_axis, vector_axis = None, None, *axes_inward(type)
        columns = machine.lanes * (1 if type.layout.blocks else vectors)
        return cls(machine, type, vector_axis, row_axis, rows, columns, effort=effort)

    def patches(self, code: Code) -> Iterator[Patch]:
        with code.tasks(*self.grid) as task:
            yield from self.patches_of(code, task)

    def patches_of(self, code: Code, task: Sequence[Expr]) -> Iterator[Patch]:
        def nest(spans: dict[int, Span]) -> Iterator[Patch]:
            if (depth := len(spans)) == self.type.rank:
                yield Patch(self, spans)
                return
            axis, share = self.type.layout.order[depth], self._shares[depth]
            for span in code.spans(
                self.type.shape[axis],
                self._step(axis),
                first=task[depth] * share,
                count=share,
                interior=self.interiors[axis] if axis == self._peeled_axis else None,
            ):
                yield from nest(spans | {axis: span})

        return nest({})

    def indices(self, code: Code) -> Iterator[list[Expr]]:
        """Every element's index, for kernels that keep nothing in registers."""
        for patch in self.patches(code):
            for row, column in patch.elements(code):
                yield patch.index(row, column)

    @property
    def grid(self) -> list[int]:
        """The tasks along each axis, outermost first."""
        return list(map(ceil_div, self._counts, self._shares))

    @property
    def vectors(self) -> int:
        """A partial vector counts once for each power of two that LLVM splits it into."""
        extent = 1 if self.vector_axis is None else self.type.shape[self.vector_axis]
        whole, rest = divmod(extent, self.machine.lanes)
        return self.type.size // extent * (whole + rest.bit_count())

    def cost(self, per_vector: float, nbytes: int) -> float:
        """The cost of a launch that spends so many cycles on each vector, and moves `nbytes`."""
        work = costs.overlapped(self.vectors * per_vector, costs.traffic(self.machine, nbytes))
        return costs.LAUNCH + work

    def _step(self, axis: int) -> int:
        return {self.row_axis: self.rows, self.vector_axis: self.columns}.get(axis, 1)

    @property
    def _peeled_axis(self) -> int | None:
        *_, innermost = None, *(axis for axis in axes_inward(self.type) if axis in self.interiors)
        return innermost

    @property
    def _counts(self) -> list[int]:
        return [ceil_div(self.type.shape[a], self._step(a)) for a in self.type.layout.order]

    @property
    def _shares(self) -> list[int]:
        """The steps along each axis that one task takes. Outer axes are cut first."""
        wanted = min(math.ceil(self.type.size * self.effort / _TASK_ELEMENTS), _MAX_TASKS)
        shares = []
        for count in self._counts:
            shares.append(max(count // wanted, 1))
            wanted = ceil_div(wanted, count)
        return shares
