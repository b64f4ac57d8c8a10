"""From the layers of one phase to a graph with a loss."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial, reduce

from layoutc.building import losses
from layoutc.building.trainable import DATA, Trainable
from layoutc.errors import ModelError
from layoutc.frontends.caffe import unknown_fields
from layoutc.frontends.caffe.importer import converted
from layoutc.frontends.caffe.layer import CONVERTERS
from layoutc.frontends.caffe.phases import Phase, takes_part
from layoutc.frontends.caffe.training.blobs import Blobs
from layoutc.frontends.caffe.training.layers import TRAINING_CONVERTERS, TrainingLayer
from layoutc.frontends.caffe.weights import RandomWeights
from layoutc.frontends.caffe.wiring import Top, Wiring
from layoutc.ir import Graph, Shape, Value
from layoutc.ops import Detach
from layoutc.protos import Proto

DATA_LAYERS = ("Data", "HDF5Data", "ImageData")


def layers_of(net: Proto, phase: Phase) -> list[Proto]:
    unknown_fields.refuse_unknown_structure(net)
    layers = [layer for layer in net.layer if takes_part(layer, phase, net.state)]
    unknown_fields.refuse_unknown_settings(layers, is_training=True)
    for layer in layers:
        if not layer.top and (layer.type.endswith("Loss") or layer.type == "Accuracy"):
            layer.top.append(layer.name)
    return layers


def import_phase(
    layers: Sequence[Proto], phase: Phase, blobs: Blobs, shapes: Mapping[str, Shape], test: int = 0
) -> Graph:
    """`shapes` are those of the data layers' tops. Each top that nothing reads is reported."""
    wiring, net = Wiring.of(layers), Trainable(blobs.parameters, phase == "TRAIN", test)
    converters, terms = CONVERTERS | TRAINING_CONVERTERS, []
    values: dict[Top, Value] = {}
    for at, layer in enumerate(layers):
        if layer.top and all(top in shapes for top in layer.top) and not layer.bottom:
            tops: Sequence[Value] = [net.input(DATA + top, shapes[top]) for top in layer.top]
        elif layer.type not in converters:
            raise ModelError(
                f"{layer.found_at}: {layer.type} layer {layer.name!r} cannot be trained. "
                f"Data comes from these layers: {', '.join(DATA_LAYERS)}."
            )
        else:
            bottoms = _bottoms(net, layer, [values[top] for top in wiring.bottoms[at]])
            own = TrainingLayer(net, layer, bottoms, RandomWeights(), blobs)
            tops = converted(own, converters[layer.type])
        values |= {Top(at, position): top for position, top in enumerate(tops)}
        for top, weight in zip(tops, _loss_weights(layer), strict=True):
            terms += (
                [net.map(partial(operator.mul, weight), losses.total(net, top))] if weight else []
            )
    unread = (top for top in sorted(wiring.unread()) if wiring.bottoms[top.layer])
    loss = reduce(partial(net.map, operator.add), terms) if terms else None
    return net.finished(loss, {wiring.name(top): values[top] for top in unread})


def _bottoms(net: Trainable, layer: Proto, values: Sequence[Value]) -> list[Value]:
    flags = _for_each(layer, "propagate_down", len(values)) or [True] * len(values)
    return [x if flows else net.add(Detach(), x) for x, flows in zip(values, flags, strict=True)]


def _loss_weights(layer: Proto) -> list[float]:
    default = [float(layer.type.endswith("Loss") and not at) for at in range(len(layer.top))]
    return _for_each(layer, "loss_weight", len(layer.top)) or default


def _for_each(layer: Proto, field: str, count: int) -> list[float]:
    if len(given := list(getattr(layer, field))) not in (0, count):
        raise ModelError(
            f"{layer.found_at}: layer {layer.name!r} needs {count} {field}, not {len(given)}"
        )
    return given
