"""The Caffe frontend. Importing a module of converters registers them."""

import os
from collections.abc import Mapping, Sequence

from layoutc.frontends.caffe import (
    activations,
    arithmetic,
    convolution,
    detection_output,
    movement,
    normalization,
    pooling,
    prior_box,
    recurrent,
    resampling,
    segnet,
)
from layoutc.frontends.caffe.importer import import_net
from layoutc.frontends.caffe.loader import load_net
from layoutc.frontends.caffe.phases import takes_part
from layoutc.frontends.caffe.weight_files import blobs_of, load_weights
from layoutc.frontends.caffe.weights import RandomWeights, TrainedWeights
from layoutc.frontends.interface import Interface
from layoutc.frontends.model_graph import ModelGraph
from layoutc.frontends.proportions import Proportions
from layoutc.ir import Graph

__all__ = [
    "activations",
    "arithmetic",
    "convolution",
    "detection_output",
    "movement",
    "normalization",
    "pooling",
    "prior_box",
    "read_caffe",
    "recurrent",
    "resampling",
    "segnet",
]


def read_caffe(
    definition: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None,
    random_weights: bool,
    interface: Interface,
) -> ModelGraph:
    net = load_net(definition)
    layers = [layer for layer in net.layer if takes_part(layer, "TEST", net.state)]
    trained = blobs_of(layers, str(definition)) | (load_weights(weights) if weights else {})

    def imported(shapes: Mapping[str, Sequence[int]]) -> Graph:
        source = TrainedWeights(trained, layers, str(weights) if weights else None)
        own = interface.with_shapes(shapes)
        return import_net(net, RandomWeights() if random_weights else source, own)

    graph = imported({})
    # Caffe reshapes a net to any batch, whatever its definition says.
    free = {name: 0 for name, value in graph.inputs.items() if value.shape}
    proportions = Proportions.of(layers)
    shares = proportions.of_whole_net()
    return ModelGraph(graph.nodes, graph.outputs, imported, free, shares, proportions=proportions)
