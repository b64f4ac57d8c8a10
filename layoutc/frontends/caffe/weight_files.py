"""Reading trained blobs, by layer name, from a .caffemodel or from HDF5."""

import math
import os
from collections.abc import Iterable

import numpy as np

from layoutc.errors import ModelError
from layoutc.frontends.caffe.loader import parse_binary
from layoutc.frontends.caffe.schema import WeightsProto
from layoutc.frontends.files import Format, format_of, read_model_file
from layoutc.ir import Array
from layoutc.optional import needing
from layoutc.protos import Proto

# By layer name, then by the blob's position. HDF5 leaves gaps for the blobs that a layer borrows.
Trained = dict[str, dict[int, Array]]


def load_weights(path: str | os.PathLike[str]) -> Trained:
    if format_of(path) is Format.HDF5:
        return _from_hdf5(path)
    net = parse_binary(read_model_file(path), str(path), WeightsProto())
    old = [entry.layer if entry.HasField("layer") else entry for entry in net.layers]
    return blobs_of([*net.layer, *old], str(path))


def blobs_of(layers: Iterable[Proto], filename: str) -> Trained:
    trained: Trained = {}
    for layer in layers:
        if not layer.blobs:
            continue
        if layer.name in trained:
            raise ModelError(f"{filename} holds weights for two layers named {layer.name!r}")
        culprit = f"{filename}: a blob of layer {layer.name!r}"
        trained[layer.name] = {at: array_of(blob, culprit) for at, blob in enumerate(layer.blobs)}
    return trained


def array_of(blob: Proto, culprit: str) -> Array:
    old_style = (blob.num, blob.channels, blob.height, blob.width)
    shape = old_style if any(old_style) else tuple(blob.shape.dim)
    numbers = np.array(blob.double_data or blob.data, np.float32)
    if numbers.size != math.prod(shape) or min(shape, default=0) < 0:
        raise ModelError(f"{culprit} has shape {shape}, but holds {numbers.size} numbers")
    return numbers.reshape(shape)


def _from_hdf5(path: str | os.PathLike[str]) -> Trained:
    h5py = needing("h5py", f"{path} is an HDF5 file, which")
    trained: Trained = {}

    def collect(name: str, item: Proto) -> None:
        if isinstance(item, h5py.Dataset):
            # The slashes in a layer's name nest groups.
            layer, _, position = name.rpartition("/")
            trained.setdefault(layer, {})[int(position)] = np.asarray(item[()], np.float32)

    try:
        with h5py.File(path, "r") as file:
            file["data"].visititems(collect)
    except (AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError):
        raise ModelError(
            f"{path} does not hold Caffe's weights (data/LAYER/0, ...), or is cut short"
        ) from None
    return trained
