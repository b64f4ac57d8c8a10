"""Converters for ops that write elements by index."""

import numpy as np

from layoutc.building.limits import made
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import Value
from layoutc.ops import Concat


@converts("ScatterND")
def scatter_nd(layer: OnnxLayer) -> Value:
    """Exporters write assignment to a slice this way, with indices that fold to constants."""
    net, (data, indices, updates) = layer.net, layer.all_inputs()
    layer.choice("reduction", "none")
    depth = indices.shape[-1]
    indexed, rest = data.shape[:depth], data.shape[depth:]
    places = np.array(layer.setting("indices", 1), np.int64).reshape(-1, depth)
    sources = np.arange(made(*indexed)).reshape(indexed)
    sources[tuple(places.T)] = sources.size + np.arange(len(places))
    rows = net.reshape(data, (sources.size, *rest)), net.reshape(updates, (len(places), *rest))
    return net.take(net.add(Concat(0), *rows), 0, sources)
