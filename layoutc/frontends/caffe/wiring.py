"""Who reads what: blob names, which layers may write in place, resolved to the layers' tops."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import networkx as nx

from layoutc.errors import ModelError, UsageError
from layoutc.protos import Proto


class Top(NamedTuple):
    """One result of a layer: the layer's place in the net, and the top's in the layer."""

    layer: int
    position: int


@dataclass(frozen=True)
class Wiring:
    """A net's data flow. Layers are known by their place in `layers`."""

    layers: Sequence[Proto]
    bottoms: Sequence[Sequence[Top]]
    latest: dict[str, Top]  # what each blob holds once all layers have run
    flow: "nx.DiGraph[int]"
    cut: Sequence[Top] = ()  # tops that are given, and not computed

    @classmethod
    def of(cls, layers: Sequence[Proto]) -> "Wiring":
        latest: dict[str, Top] = {}
        bottoms = []
        flow: nx.DiGraph[int] = nx.DiGraph()
        for at, layer in enumerate(layers):
            culprit = f"{layer.found_at}: layer {layer.name!r}"
            for name in layer.bottom:
                if name not in latest:
                    raise ModelError(f"{culprit} reads {name!r}, which no layer before it writes")
            bottoms.append([latest[name] for name in layer.bottom])
            flow.add_node(at)
            flow.add_edges_from((top.layer, at) for top in bottoms[at])
            for position, name in enumerate(layer.top):
                if name in latest and name not in layer.bottom:
                    first = layers[latest[name].layer].name
                    raise ModelError(f"{culprit} writes {name!r}, as layer {first!r} already does")
                latest[name] = Top(at, position)
        return cls(layers, bottoms, latest, flow)

    def name(self, top: Top) -> str:
        return str(self.layers[top.layer].top[top.position])

    def named(self, names: Sequence[str]) -> list[Top]:
        if unknown := [name for name in names if name not in self.latest]:
            raise UsageError(f"the model has no blob named {', '.join(map(repr, unknown))}")
        return [self.latest[name] for name in names]

    def cut_at(self, tops: Sequence[Top]) -> "Wiring":
        flow: nx.DiGraph[int] = nx.DiGraph()
        flow.add_nodes_from(self.flow)
        for at, bottoms in enumerate(self.bottoms):
            flow.add_edges_from((top.layer, at) for top in bottoms if top not in tops)
        return replace(self, flow=flow, cut=tops)

    def unread(self) -> set[Top]:
        return set(self.latest.values()).difference(*self.bottoms)

    def needed_for(self, tops: Iterable[Top]) -> list[int]:
        writers = list({top.layer for top in tops if top not in self.cut})
        levels = nx.bfs_layers(self.flow.reverse(copy=False), writers)
        return sorted(at for level in levels for at in level)

    def cut_before(self, layers: Collection[int], outputs: Sequence[Top]) -> list[Top]:
        """The last blobs on the way to the outputs that can be had without these layers."""
        lost = {at for level in nx.bfs_layers(self.flow, list(layers)) for at in level}
        readers = lost.intersection(self.needed_for(outputs))
        edge = {top for at in readers for top in self.bottoms[at]}.union(outputs)
        kept = {top for top in edge if top.layer not in lost and self.latest[self.name(top)] == top}
        # A blob that leads to another one, as the feature maps under PriorBox do, is not the last.
        inner = {top for at in self.needed_for(kept) for top in self.bottoms[at]}
        return sorted(top for top in kept - inner if self.bottoms[top.layer])

    def cut_after(self, layers: Collection[int], outputs: Sequence[Top]) -> list[Top]:
        """The inputs that would stand in for these layers, unless one of them gives an output."""
        if any(top.layer in layers for top in outputs):
            return []
        written = [top for bottoms in self.bottoms for top in bottoms if top.layer in layers]
        needed = self.cut_at([*self.cut, *written]).needed_for(outputs)
        return sorted({top for at in needed for top in self.bottoms[at] if top.layer in layers})
