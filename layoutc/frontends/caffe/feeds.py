"""The layers that feed a net. Their tops are the compiled model's inputs."""

import warnings
from collections.abc import Sequence
from typing import TypeVar

from layoutc.errors import ModelError
from layoutc.frontends.dimensions import Declared
from layoutc.protos import Proto

T = TypeVar("T")

_FEEDS = {"Input", "Data", "AnnotatedData", "HDF5Data", "ImageData", "MemoryData", "WindowData"}


def is_feed(layer: Proto, net: Proto) -> bool:
    if layer.type != "DummyData":
        return layer.type in _FEEDS
    # Beside real inputs, constant dummy data is a constant. Otherwise it stands in for them.
    is_random = any(filler.type != "constant" for filler in layer.dummy_data_param.data_filler)
    return is_random or not any(other.type in _FEEDS for other in net.layer)


def declared_shapes(layer: Proto) -> list[Declared]:
    """One for each top."""
    shapes: Sequence[Sequence[int]] = ()
    if layer.type == "Input":
        shapes = [shape.dim for shape in layer.input_param.shape]
    elif layer.type == "DummyData":
        dummy = layer.dummy_data_param
        columns = (dummy.num, dummy.channels, dummy.height, dummy.width)
        old_style = zip(*(for_each_top(layer, sizes) for sizes in columns), strict=False)
        shapes = [shape.dim for shape in dummy.shape] or list(old_style)
    elif layer.type == "MemoryData":
        memory = layer.memory_data_param
        images = (memory.batch_size, memory.channels, memory.height, memory.width)
        shapes = [images, images[:1]][: len(layer.top)]
    if not shapes:
        return [None] * len(layer.top)
    return [tuple(n if n > 0 else "" for n in shape) for shape in for_each_top(layer, shapes)]


def for_each_top(layer: Proto, settings: Sequence[T]) -> list[T]:
    """A setting given once serves all tops."""
    if len(settings) not in (0, 1, len(layer.top)):
        raise ModelError(
            f"{layer.found_at}: layer {layer.name!r} has {len(layer.top)} top(s), "
            f"but describes {len(settings)}"
        )
    return list(settings) * (len(layer.top) if len(settings) == 1 else 1)


def warn_of_preprocessing(layer: Proto) -> None:
    transform = layer.transform_param
    if transform.scale != 1 or transform.mean_file or transform.mean_value:
        warnings.warn(
            f"{layer.found_at}: the mean and scale of {layer.type} layer {layer.name!r} are not "
            f"compiled in. Apply them to the input {layer.top[0]!r} yourself.",
            stacklevel=2,
        )
