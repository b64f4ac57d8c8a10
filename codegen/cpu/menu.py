"""The layouts that kernels offer for a tensor."""

from dataclasses import dataclass

from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.strides import same_memory
from layoutc.ir import Layout, TensorType
from layoutc.passes.selection import Choices


@dataclass(frozen=True)
class Menu:
    machine: Machine
    choices: Choices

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
        if type.shape[channels] < self.machine.lanes:
            del families["blocked"]
        distinct: list[TensorType] = []
        for laid_out in map(type.with_layout, families.values()):
            if not any(same_memory(laid_out, other) for other in distinct):
                distinct.append(laid_out)
        return [laid_out.layout for laid_out in distinct]

    def types(self, type: TensorType) -> list[TensorType]:
        return [type.with_layout(layout) for layout in self.layouts(type)]


def following(layout: Layout, type: TensorType) -> Layout:
    """The layout for a tensor that is broadcast against, or reduced from, one in `layout`."""
    return Layout(layout.order, tuple(block for block in layout.blocks if type.shape[block[0]] > 1))


def axes_inward(type: TensorType) -> list[int]:
    """The axes longer than 1, from the one that moves slowest in memory to the fastest."""
    blocked = [axis for axis, _ in type.layout.blocks]
    order = [*(axis for axis in type.layout.order if axis not in blocked), *blocked]
    return [axis for axis in order if type.shape[axis] > 1]
