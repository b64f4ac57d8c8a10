"""Writing small Caffe models."""

import numpy as np

import layoutc
from layoutc.frontends.caffe.schema import NetProto
from layoutc.ir import interpret


def one_layer(kind, settings, bottoms, tops=1):
    """A definition whose layer 'it' reads x0, x1, ... and writes y0, y1, ..."""
    lines = [
        f"input: 'x{at}' input_shape {{ dim: {list(bottom.shape)} }}"
        for at, bottom in enumerate(bottoms)
    ]
    wires = [f"bottom: 'x{at}'" for at in range(len(bottoms))]
    wires += [f"top: 'y{at}'" for at in range(tops)]
    return "\n".join(
        [*lines, f"layer {{ name: 'it' type: '{kind}' {' '.join(wires)} {settings} }}"]
    )


def caffemodel(blobs):
    net = NetProto()
    for name, arrays in blobs.items():
        layer = net.layer.add(name=name)
        for array in map(np.asarray, arrays):
            layer.blobs.add(data=array.ravel()).shape.dim.extend(array.shape)
    return net.SerializeToString()


def read(folder, definition, weights=None, **options):
    """`weights` are a file's bytes, or each layer's arrays."""
    content = definition if isinstance(definition, bytes) else definition.encode()
    (folder / "net.prototxt").write_bytes(content)
    if weights:
        options["weights"] = folder / "net.caffemodel"
        options["weights"].write_bytes(
            weights if isinstance(weights, bytes) else caffemodel(weights)
        )
    return layoutc.read(folder / "net.prototxt", **options)


def run(graph, *inputs):
    return list(interpret(graph, dict(zip(graph.inputs, inputs, strict=True))).values())
