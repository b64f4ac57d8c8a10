"""A net's data layers, as batches."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from layoutc.building.trainable import DATA
from layoutc.data import Batches, batches
from layoutc.data.batches import numbered_batches
from layoutc.data.decoding import Channels, Decoder
from layoutc.data.hdf5 import open_hdf5_list
from layoutc.data.images import Images
from layoutc.data.lists import in_list
from layoutc.data.opening import open_source
from layoutc.data.source import Source
from layoutc.errors import DataError, ModelError
from layoutc.frontends.caffe.training.importer import DATA_LAYERS
from layoutc.ir import Array, Shape
from layoutc.protos import Proto

_PREFETCH_MB = 100


class Feed:
    """The batches of all data layers of one net, for one rank."""

    def __init__(
        self, layers: Sequence[Proto], is_training: bool, seed: int, rank: int = 0, ranks: int = 1
    ) -> None:
        own = [layer for layer in layers if layer.type in DATA_LAYERS]
        self._batches = [
            part for layer in own for part in _batches_of(layer, is_training, seed, rank, ranks)
        ]
        with closing(self.stream([0])) as stream:
            first = next(stream, {})
        self.shapes: dict[str, Shape] = {k.removeprefix(DATA): x.shape for k, x in first.items()}
        self.batch_size = next((shape[0] for shape in self.shapes.values()), 1)

    def stream(self, numbers: Sequence[int]) -> Generator[dict[str, Array], None, None]:
        """The batches with these numbers, counted on around the end of the data."""
        with ExitStack() as stack:
            sources = [
                (tops, stack.enter_context(closing(numbered_batches(x, numbers))))
                for tops, x in self._batches
            ]
            for _ in numbers:
                yield {
                    DATA + top: np.asarray(part, np.float32)
                    for tops, source in sources
                    for top, part in zip(tops, next(source), strict=False)
                }


def _batches_of(
    layer: Proto, is_training: bool, seed: int, rank: int, ranks: int
) -> list[tuple[Sequence[str], Batches]]:
    """Each stream of batches, after the tops that it fills."""
    transform, param = layer.transform_param, _checked_param(layer)
    batches_from = partial(
        batches,
        size=param.batch_size,
        prefetch_mb=_PREFETCH_MB,
        shuffle=layer.type != "Data" and param.shuffle,
        seed=seed,
        rank=rank,
        ranks=ranks,
    )
    if layer.type == "HDF5Data":  # one seed shuffles all its tops alike
        sources = open_hdf5_list(Path(param.source), layer.top)
        return [([top], batches_from(x)) for top, x in zip(layer.top, sources, strict=True)]
    images = batches_from(
        _listed(param) if layer.type == "ImageData" else _stored(layer),
        mean=transform.mean_file or list(transform.mean_value) or None,
        scale=transform.scale,
        crop=transform.crop_size or None,
        random_crop=is_training and bool(transform.crop_size),
        mirror=transform.mirror,
    )
    return [(layer.top, images)]


def _checked_param(layer: Proto) -> Proto:
    """The block of settings that belongs to the layer's type."""
    transform, is_hdf5 = layer.transform_param, layer.type == "HDF5Data"
    param = {
        "Data": layer.data_param,
        "HDF5Data": layer.hdf5_data_param,
        "ImageData": layer.image_data_param,
    }[layer.type]
    for is_right, problem in (
        (param.batch_size and param.source, "needs a source and a batch_size"),
        (layer.top, "needs a top"),
        (is_hdf5 or len(layer.top) <= 2, "has one or two tops"),
        (not (is_hdf5 and transform.ListFields()), "takes no transform_param, as in Caffe"),
        (
            layer.type != "ImageData" or bool(param.new_height) == bool(param.new_width),
            "takes both new_height and new_width, or neither",
        ),
        (
            not (transform.mean_file and transform.mean_value),
            "takes a mean_file or mean_value, not both",
        ),
    ):
        if not is_right:
            raise ModelError(f"{layer.found_at}: {layer.type} layer {layer.name!r} {problem}")
    if not Path(param.source).exists():
        raise DataError(
            f"{layer.found_at}: layer {layer.name!r} reads {param.source}, which is not there. "
            "Paths in a net are relative to the working folder."
        )
    return param


def _stored(layer: Proto) -> Source:
    transform, path = layer.transform_param, Path(layer.data_param.source)
    if path.is_dir() and not any((path / name).exists() for name in ("data.mdb", "CURRENT")):
        raise DataError(f"{layer.found_at}: layer {layer.name!r} reads {path}, which is no LMDB")
    is_coloured = transform.force_color or layer.data_param.force_encoded_color
    channels: Channels | None = "gray" if transform.force_gray else "bgr" if is_coloured else None
    return open_source(path, Decoder(channels, filter="opencv"))


def _listed(param: Proto) -> Source:
    files = in_list(Path(param.source), Path(param.root_folder))
    if any(label is None for _, label in files):
        raise DataError(f"{param.source} must have a label after each path")
    size = (param.new_height, param.new_width) if param.new_height else None
    return Images(files, Decoder("bgr" if param.is_color else "gray", size, "opencv"))
