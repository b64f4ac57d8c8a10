"""The layouts that kernels offer for a tensor."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from layoutc.codegen.kernel.hardware import H
from layoutc.codegen.tir.strides import same_memory
from layoutc.ir import Layout, TensorType
from layoutc.ir.sizes import usual
from layoutc.passes.selection import Choices

T = TypeVar("T")


@dataclass(frozen=True)
class LayoutOptions(Generic[H]):
    """What a kernel may choose from: the machine's layouts, within the user's limits."""

    machine: H
    choices: Choices
    views: tuple[TensorType, ...] = ()  # how the node's inputs may lie if they are mere views

    def layouts(self, type: TensorType) -> list[Layout]:
        """The four families at this rank, less those that coincide or that the user ruled out."""
        plain = Layout.plain(type.rank)
        if type.rank < 3:
            return [plain]
        batch, channels, *spatial = plain.order
        families = {
            "nchw": plain,
            "nhwc": Layout((batch, *spatial, channels)),
            "chwn": Layout((channels, *spatial, batch)),
            "blocked": Layout(plain.order, ((channels, self.machine.lanes),)),
        }
        if self.choices.layout != "auto":
            return [families[self.choices.layout]]
        if usual(type.shape[channels]) < self.machine.lanes or not self.machine.favours_blocks:
            del families["blocked"]
        return [x.layout for x in _distinct(map(type.with_layout, families.values()))]

    def shortlist(
        self, schedules: Iterable[T], cost: Callable[[T], float], kind: Callable[[T], Hashable]
    ) -> list[T]:
        """The cheapest. Tuning gets more: half by cost, and half the best of their kind."""
        ranked, breadth = sorted(schedules, key=cost), self.choices.breadth
        best_of_kind = {kind(schedule): schedule for schedule in reversed(ranked)}
        varied = sorted(best_of_kind.values(), key=cost)[: (breadth + 1) // 2]
        return list(dict.fromkeys([*ranked[:1], *varied, *ranked]))[:breadth]

    def types(self, type: TensorType) -> list[TensorType]:
        """The tensor in each of the `layouts`."""
        return [type.with_layout(layout) for layout in self.layouts(type)]

    def arriving(self, type: TensorType) -> list[TensorType]:
        """For kernels that read any order of axes: the families, and how views of them lie."""
        orders = unblocked_views(self, type) if self.choices.layout == "auto" else []
        return _distinct(map(type.with_layout, [*self.layouts(type), *orders]))


def unblocked_views(options: LayoutOptions[H], type: TensorType) -> list[Layout]:
    """The orders of axes in which an input of this shape can come at no cost."""
    return [x.layout for x in options.views if x.shape == type.shape and not x.layout.blocks]


def _distinct(types: Iterable[TensorType]) -> list[TensorType]:
    distinct: list[TensorType] = []
    for type in types:
        if not any(same_memory(type, other) for other in distinct):
            distinct.append(type)
    return distinct


def channels_last(rank: int) -> Layout:
    return Layout((0, *range(2, rank), 1))


def filters_last(rank: int) -> Layout:
    """For weights that are computed: CHWN, in which vectors lie across the filters."""
    return Layout((*range(1, rank), 0))


def broadcast_layout(layout: Layout, type: TensorType) -> Layout:
    """The layout for a tensor that is broadcast against, or reduced from, one in `layout`."""
    if type.size in type.shape:  # a vector lies alike in all
        return Layout.plain(type.rank)
    blocks = tuple((axis, size) for axis, size in layout.blocks if type.shape[axis] != 1)
    return Layout(layout.order, blocks)
