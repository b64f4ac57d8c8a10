"""Which parameter each blob of each layer is."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from layoutc.building.trainable import Parameter, Trainable
from layoutc.frontends.caffe.training.fillers import filled, filler_of
from layoutc.frontends.caffe.weight_files import Trained, load_weights
from layoutc.frontends.caffe.weights import Blob, TrainedWeights
from layoutc.ir import Shape, Value, require
from layoutc.protos import Proto, enum_name


class Blobs:
    """The parameters behind the layers' blobs, and their initial values.

    A solver's nets share them by layer name. Layers that no file holds get their fillers.
    """

    def __init__(self, layers: Sequence[Proto], files: Sequence[str], seed: int) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.of_layer: dict[str, list[tuple[str, Shape]]] = {}
        self._layers, self._random = layers, np.random.default_rng(seed)
        self._trained: Trained = {}
        self._served: dict[tuple[Trainable, str], Proto] = {}
        for file in files:
            if (own := load_weights(file)).keys().isdisjoint(layer.name for layer in layers):
                warnings.warn(f"{file} holds weights for no layer of the net", stacklevel=2)
            self._trained |= own
        self._files = ", ".join(files)

    def values(self, net: Trainable, layer: Proto, blobs: Sequence[Blob]) -> list[Value]:
        require(
            self._served.setdefault((net, layer.name), layer) is layer,
            "another layer has the same name, and weights are matched by name",
        )
        names = [name_of(layer, position) for position in range(len(blobs))]
        own = [(name, blob.shape) for name, blob in zip(names, blobs, strict=True)]
        known = self.of_layer.setdefault(layer.name, own)
        require(
            [shape for _, shape in known] == [blob.shape for blob in blobs],
            "another layer of this name has other blobs, and nets share weights by name",
        )
        return [self._value(net, layer, at, blobs, name) for at, (name, _) in enumerate(known)]

    def in_caffes_order(self) -> dict[str, Shape]:
        """The training net's blobs as its layers first use them, which a solver state follows."""
        shapes: dict[str, Shape] = {}
        for layer in self._layers:
            for name, shape in self.of_layer.get(layer.name, ()):
                shapes.setdefault(name, shape)
        return shapes

    def layers_without_weights(self) -> list[str]:
        """Those of the training net with a blob that none of the files holds."""
        own = {layer.name: self.of_layer.get(layer.name, []) for layer in self._layers}
        held = {name for layer in own if layer in self._trained for name, _ in own[layer]}
        return [layer for layer, blobs in own.items() if any(x not in held for x, _ in blobs)]

    def _value(
        self, net: Trainable, layer: Proto, position: int, blobs: Sequence[Blob], name: str
    ) -> Value:
        shape = blobs[position].shape

        def make() -> Parameter:
            stored = TrainedWeights(self._trained, self._layers, self._files)
            if layer.name in self._trained:
                initial = stored.arrays(layer, blobs)[position]
            elif stored.holds_shared(layer, position):
                initial = stored.array(layer, position, shape)
            else:
                initial = filled(filler_of(layer, position, len(shape)), shape, self._random)
            if layer.type == "BatchNorm":
                return Parameter(initial, rate=0, decay=0, is_statistic=True)
            rate, decay = (self._multiplier(name, field) for field in ("lr_mult", "decay_mult"))
            return Parameter(initial, rate, decay)

        value = net.parameter(name, make)
        modes = [enum_name(param, "share_mode") for param in layer.param[position : position + 1]]
        require(
            value.shape == shape
            or (modes == ["PERMISSIVE"] and value.type.size == math.prod(shape)),
            f"its blob {position} has shape {shape}, and the one that it shares {value.shape}",
        )
        return net.reshape(value, shape)

    def _multiplier(self, name: str, field: str) -> float:
        given = {
            getattr(param, field)
            for layer in self._layers
            for position, param in enumerate(layer.param)
            if param.HasField(field) and name_of(layer, position) == name
        }
        require(len(given) <= 1, f"the layers that share a blob differ in its {field}")
        return float(given.pop()) if given else 1.0


def name_of(layer: Proto, position: int) -> str:
    shared = position < len(layer.param) and layer.param[position].name
    return f"shared/{shared}" if shared else f"{layer.name}/{position}"
