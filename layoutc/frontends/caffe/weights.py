"""Giving each layer its blobs: trained ones, or random ones for timing."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from layoutc.building.limits import made
from layoutc.errors import UsageError
from layoutc.frontends.caffe.weight_files import Trained
from layoutc.ir import Array, InvalidIR, Shape, require
from layoutc.ir.sizes import is_fixed
from layoutc.protos import Proto, enum_name


@dataclass(frozen=True)
class Blob:
    """A blob that a layer needs, and the range in which trained values would typically lie."""

    shape: Shape
    low: float
    high: float

    @classmethod
    def filters(cls, shape: Shape, outputs: int) -> "Blob":
        """Scaled to keep the variance, so that deep nets neither overflow nor go denormal."""
        require_fixed(shape)
        bound = math.sqrt(3 * outputs / math.prod(shape))
        return cls(shape, -bound, bound)

    @classmethod
    def offsets(cls, shape: Shape) -> "Blob":
        return cls(shape, -0.1, 0.1)

    @classmethod
    def factors(cls, shape: Shape) -> "Blob":
        return cls(shape, 0.75, 1.25)


class Weights(Protocol):
    """A source of the arrays for each layer's blobs."""

    def arrays(self, layer: Proto, blobs: Sequence[Blob]) -> list[Array]: ...


class RandomWeights:
    """Seeded weights for timing, which are the same on every run."""

    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)
        self._shared: dict[tuple[str, Shape], Array] = {}

    def arrays(self, layer: Proto, blobs: Sequence[Blob]) -> list[Array]:
        arrays = []
        for position, blob in enumerate(blobs):
            made(*blob.shape)
            unit = self._generator.random(blob.shape, np.float32)
            array = np.asarray(blob.low + unit * (blob.high - blob.low), np.float32)
            if name := _shared_name(layer, position):
                array = self._shared.setdefault((name, blob.shape), array)
            arrays.append(array)
        return arrays


class TrainedWeights:
    """Weights from a file, matched to layers by name.

    `filename` is None where no file of weights was given, and the net's own blobs are all.
    """

    def __init__(self, trained: Trained, layers: Sequence[Proto], filename: str | None) -> None:
        self._trained = defaultdict(dict, trained)
        self._filename = filename
        self._served: set[str] = set()
        # Layers that share a blob load into one place, so the last one stored wins.
        self._shared = {
            name: array
            for layer in layers
            for position, array in self._trained[layer.name].items()
            if (name := _shared_name(layer, position))
        }

    def arrays(self, layer: Proto, blobs: Sequence[Blob]) -> list[Array]:
        stored = self._trained[layer.name]
        require(
            max(stored, default=-1) < len(blobs),
            f"it takes {_spell(blob.shape for blob in blobs)}, "
            f"but the weights hold {_spell(array.shape for array in stored.values())}",
        )
        require(
            not stored or layer.name not in self._served,
            "another layer has the same name, and weights are matched by name",
        )
        self._served.add(layer.name)
        return [self.array(layer, position, blob.shape) for position, blob in enumerate(blobs)]

    def holds_shared(self, layer: Proto, position: int) -> bool:
        return _shared_name(layer, position) in self._shared

    def array(self, layer: Proto, position: int, shape: Shape) -> Array:
        stored = self._trained[layer.name]
        array = self._shared.get(_shared_name(layer, position), stored.get(position))
        if array is None and self._filename is None:
            raise UsageError(
                f"layer {layer.name!r} needs weights. Give them with --weights FILE.caffemodel, "
                "or time the net with --random-weights."
            )
        if array is None:
            raise InvalidIR(
                f"its blob {position} must have shape {shape}, but {self._filename} holds "
                f"{_spell(found.shape for found in stored.values())} for a layer of this name"
            )
        modes = [enum_name(param, "share_mode") for param in layer.param[position : position + 1]]
        require(
            _significant(array.shape) == _significant(shape)
            or (modes == ["PERMISSIVE"] and array.size == math.prod(shape)),
            f"its blob {position} must have shape {shape}, but in the weights it has {array.shape}",
        )
        return array.reshape(shape)


def require_fixed(shape: Shape) -> None:
    require(is_fixed(*shape), f"its weights would have shape {shape}, so its bottom takes no range")


def _shared_name(layer: Proto, position: int) -> str:
    return str(layer.param[position].name) if position < len(layer.param) else ""


def _significant(shape: Shape) -> Shape:
    """Old files give every blob four axes, aligned to the right."""
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


def _spell(shapes: Iterable[Shape]) -> str:
    return " and ".join(map(str, shapes)) or "no blobs"
