"""The layouts that kernels offer for a tensor."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from layoutc.codegen.kernel.hardware import H
from layoutc.codegen.tir.strides import same_memory
from layoutc.ir import Layout, Node, TensorType
from layoutc.passes.selection import Choices

T = TypeVar("T")


@dataclass(frozen=True)
class Menu(Generic[H]):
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
        if type.shape[channels] < self.machine.lanes or not self.machine.favours_blocks:
            del families["blocked"]
        return [x.layout for x in _distinct(map(type.with_layout, families.values()))]

    def shortlist(
        self, schedules: Iterable[T], cost: Callable[[T], float], kind: Callable[[T], Hashable]
    ) -> list[T]:
        """The cheapest. Tuning gets more: half by cost, and half the best of their kind."""
        ranked, breadth = sorted(schedules, key=cost), self.choices.breadth
        leaders = {kind(schedule): schedule for schedule in reversed(ranked)}.values()
        varied = sorted(leaders, key=cost)[: (breadth + 1) // 2]
        return list(dict.fromkeys([*ranked[:1], *varied, *ranked]))[:breadth]

    def types(self, type: TensorType) -> list[TensorType]:
        return [type.with_layout(layout) for layout in self.layouts(type)]

    def arriving(self, type: TensorType) -> list[TensorType]:
        """For kernels that read any order of axes: the families, and how views of them lie."""
        views = [view.layout for view in self.views if view.shape == type.shape]
        orders = [x for x in views if not x.blocks and self.choices.layout == "auto"]
        return _distinct(map(type.with_layout, [*self.layouts(type), *orders]))


def _distinct(types: Iterable[TensorType]) -> list[TensorType]:
    distinct: list[TensorType] = []
    for type in types:
        if not any(same_memory(type, other) for other in distinct):
            distinct.append(type)
    return distinct


def filters_last(rank: int) -> Layout:
    """For weights that are computed: CHWN, in which vectors lie across the filters."""
    return Layout((*range(1, rank), 0))


def following(layout: Layout, type: TensorType) -> Layout:
    """The layout for a tensor that is broadcast against, or reduced from, one in `layout`."""
    if type.size in type.shape:  # a vector lies alike in all
        return Layout.plain(type.rank)
    return Layout(layout.order, tuple(block for block in layout.blocks if type.shape[block[0]] > 1))


def epilogue_layouts(node: Node, result: Layout) -> tuple[list[Layout], list[Layout]]:
    """The layouts of the epilogue's operands, and of all the results."""
    extras = [following(result, type) for type in node.input_types[2:]]
    return extras, [result, *(moment.layout for moment in node.types[1:])]


def axes_inward(type: TensorType) -> list[int]:
    """The axes longer than 1, from the one that moves slowest in memory to the fastest."""
    blocked = [axis for axis, _ in type.layout.blocks]
    order = [*(axis for axis in type.layout.order if axis not in blocked), *blocked]
    return [axis for axis in order if type.shape[axis] > 1]
