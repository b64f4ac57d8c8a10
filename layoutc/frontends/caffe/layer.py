"""One Caffe layer as its converter sees it, and the table of converters."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from layoutc.building.network import Network
from layoutc.frontends.caffe.weights import Blob, Weights, require_fixed
from layoutc.ir import DType, Shape, Value, require
from layoutc.ir.guards import expect_shape
from layoutc.protos import Proto, enum_name


@dataclass(frozen=True)
class CaffeLayer:
    """A layer's definition, with its bottoms as values and the source of its weights."""

    net: Network
    proto: Proto
    bottoms: Sequence[Value]
    source: Weights

    @property
    def is_training(self) -> bool:
        """A layer may override the net's phase."""
        return self.proto.HasField("phase") and enum_name(self.proto, "phase") == "TRAIN"

    def take(self, least: int, most: int | None = None) -> Sequence[Value]:
        """The bottoms, checked to be so many."""
        most, count = most or least, len(self.bottoms)
        wanted = least if least == most else f"{least} or {most}"
        require(least <= count <= most, f"it takes {wanted} bottom(s), not {count}")
        return self.bottoms

    def bottom(self) -> Value:
        return self.take(1)[0]

    def all_bottoms(self) -> Sequence[Value]:
        require(self.bottoms, "it has no bottom")
        return self.bottoms

    def expect_shape(self, shape: Shape, wanted: Shape, problem: str) -> None:
        with self.net.guarding():
            expect_shape(shape, wanted, problem)

    def weights(self, *blobs: Blob) -> list[Value]:
        """All the layer's blobs, asked for at once so that one too many is noticed."""
        for blob in blobs:
            require_fixed(blob.shape)
        return [self.net.constant(array) for array in self.source.arrays(self.proto, blobs)]

    def first_states(self, count: int, shape: Shape) -> Sequence[Value]:
        """Of a recurrent layer that does not expose them. A library keeps none between runs."""
        warnings.warn(
            f"{self.proto.found_at}: layer {self.proto.name!r} starts each run from zeros, where "
            "Caffe would go on from the run before. For sequences that span runs, set "
            "expose_hidden and feed the states back.",
            stacklevel=2,
        )
        return [self.net.full(shape, 0, DType.f32)] * count

    def keep_states(self, last: Sequence[Value]) -> None:
        """For the next batch's `first_states`, if they can be kept."""


def axis_of(axis: int, value: Value) -> int:
    rank = value.type.rank
    require(-rank <= axis < rank, f"axis {axis} is out of range for shape {value.shape}")
    return axis % rank


def require_images(value: Value) -> None:
    require(value.type.rank == 4, f"its bottom must have 4 axes, not shape {value.shape}")


Converter = Callable[[CaffeLayer], Value | Sequence[Value]]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}


def converts(*layer_types: str) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(layer_types, converter))
        return converter

    return register
