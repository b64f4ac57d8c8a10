"""Cutting a tensor into tasks and register tiles, in the order in which it lies in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from layoutc.codegen.cpu import costs
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.tir.builder import Code, Expr, Index, Span, ceil_div
from layoutc.codegen.tir.strides import major_to_minor
from layoutc.ir import TensorType
from layoutc.ir.sizes import is_fixed, maximum, minimum, usual
from layoutc.ops.axes import replace_at

_TASK_ELEMENTS, _MAX_TASKS = 4096, 64


@dataclass(frozen=True, eq=False)
class Tile:
    """One register tile of a tiling."""

    tiling: Tiling
    spans: Mapping[int, Span]

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = (self.tiling.row_axis, self.tiling.vector_axis)
        return self._size(rows), self._size(columns)

    def index(self, row: Expr, column: Expr) -> list[Expr]:
        """Of one of its elements, in the tensor."""
        within = {self.tiling.row_axis: row, self.tiling.vector_axis: column}
        return [self.spans[axis].start + within.get(axis, 0) for axis in sorted(self.spans)]

    @property
    def boundary_axes(self) -> list[int]:
        """The axes along which this tile may reach outside the interior."""
        return [axis for axis in self.tiling.interiors if not self.spans[axis].is_interior]

    def elements(self, code: Code) -> Iterator[tuple[Expr, Expr]]:
        return code.tile(*self.shape, self.tiling.machine.lanes)

    def _size(self, axis: int | None) -> int:
        return 1 if axis is None else self.spans[axis].size


@dataclass(frozen=True)
class Tiling:
    """A tensor cut into tiles, with vectors along one axis and a tile's rows along another.

    `interiors` are the stretches of axes that need no bounds checks. Along the innermost of
    these axes, the tiles within the interior get code of their own.
    """

    machine: Machine
    type: TensorType
    vector_axis: int | None
    row_axis: int | None
    rows: int
    columns: int
    interiors: Mapping[int, slice] = field(default_factory=dict)
    effort: int = 1  # the work for one element, as against copying it

    @classmethod
    def over(
        cls, machine: Machine, type: TensorType, *, rows: int = 1, vectors: int = 1, effort: int = 1
    ) -> Tiling:
        """Vectors along the innermost axis, and rows along the next."""
        axes = major_to_minor(type)
        vector_axis = axes.pop() if axes else None
        row_axis = axes.pop() if axes else None
        columns = machine.lanes * (1 if type.layout.blocks else vectors)
        return cls(machine, type, vector_axis, row_axis, rows, columns, effort=effort)

    def tiles(self, code: Code) -> Iterator[Tile]:
        """Loop over the tasks, and the tiles of each."""
        with code.tasks(*self.grid) as task:
            yield from self.tiles_of(code, task)

    def tiles_of(self, code: Code, task: Index) -> Iterator[Tile]:
        def nest(spans: dict[int, Span]) -> Iterator[Tile]:
            level = len(spans)
            if level == self.type.rank:
                yield Tile(self, spans)
                return
            axis = self.type.layout.order[level]
            share = self._shares[level] if level < self._cut_levels else None
            for span in code.spans(
                self.type.shape[axis],
                self._step(axis),
                first=0 if share is None else task[level] * share,
                count=share,
                interior=self.interiors[axis] if axis == self._peeled_axis else None,
                edges=(self.machine.lanes, 4),
            ):
                yield from nest(spans | {axis: span})

        return nest({})

    def indices(self, code: Code) -> Iterator[list[Expr]]:
        """Every element's index, for kernels that keep nothing in registers."""
        for tile in self.tiles(code):
            for row, column in tile.elements(code):
                yield tile.index(row, column)

    @property
    def grid(self) -> list[int]:
        """The tasks along each axis, outermost first."""
        cut = list(map(ceil_div, self._counts, self._shares))[: self._cut_levels]
        return cut + [1] * (self.type.rank - len(cut))

    @property
    def vectors(self) -> int:
        extent = 1 if self.vector_axis is None else self.type.shape[self.vector_axis]
        return self.type.size // extent * costs.vector_count(self.machine, extent)

    def cost(self, per_vector: float, nbytes: int) -> float:
        """The cost of a launch that spends so many cycles on each vector, and moves `nbytes`."""
        work = costs.overlapped(self.vectors * per_vector, costs.traffic(self.machine, nbytes))
        return costs.LAUNCH + work

    def _step(self, axis: int) -> int:
        return {self.row_axis: self.rows, self.vector_axis: self.columns}.get(axis, 1)

    @property
    def _peeled_axis(self) -> int | None:
        padded = [axis for axis in major_to_minor(self.type) if axis in self.interiors]
        return padded[-1] if padded else None

    @property
    def _counts(self) -> list[int]:
        return [ceil_div(self.type.shape[a], self._step(a)) for a in self.type.layout.order]

    @cached_property
    def _cut_levels(self) -> int:
        """How many of the outer axes tasks share out.

        With run-time sizes, no more than at the usual ones, so that inner loops keep plain bounds.
        """
        if is_fixed(*self.type.shape, self.effort):
            return self.type.rank
        levels = list(enumerate(zip(self._counts, self._shares, strict=True), 1))
        cut = [level for level, (count, share) in levels if usual(share) < usual(count)]
        growing = [level for level, (count, _) in levels if not is_fixed(count)]
        return max([1, *cut, *growing[:1]])

    @cached_property
    def _shares(self) -> list[int]:
        """The steps along each axis that one task takes. Outer axes are cut first."""
        wanted = minimum(ceil_div(self.type.size * self.effort, _TASK_ELEMENTS), _MAX_TASKS)
        shares = []
        for count in self._counts:
            shares.append(maximum(count // maximum(wanted, 1), 1))
            wanted = ceil_div(wanted, maximum(count, 1))
        return shares


def line_starts(type: TensorType, axis: int) -> TensorType:
    """One element for each line along the axis, to tile for a kernel that walks whole lines.

    There is none if the lines are empty.
    """
    shape = replace_at(type.shape, axis, minimum(type.shape[axis], 1))
    return type.with_shape(shape).with_layout(type.layout)
