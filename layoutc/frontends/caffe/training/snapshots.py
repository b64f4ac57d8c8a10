"""Writing weights in the files that Caffe reads."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from layoutc.atomic import replacing
from layoutc.frontends.caffe.schema import ANNOTATIONS, NetProto, RawBlobProto
from layoutc.ir import Array
from layoutc.optional import needing
from layoutc.protos import Proto

BlobsOf = Callable[[str], Sequence[Array]]  # by layer name

_WRITER = "layoutc"  # an attribute of our HDF5 files, which Caffe passes over


def write_caffemodel(path: Path, name: str, layers: Sequence[Proto], blobs_of: BlobsOf) -> None:
    """Messages that follow each other in a file are merged, so one layer is in memory at a time."""
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(NetProto(name=name).SerializeToString())
        for definition in layers:
            (layer,) = (net := NetProto(layer=[definition])).layer
            for field in (*ANNOTATIONS, "blobs"):
                layer.ClearField(field)
            for array in blobs_of(layer.name):
                raw = RawBlobProto(
                    data=np.asarray(array, "<f4").tobytes(), shape={"dim": array.shape}
                )
                layer.blobs.add().MergeFromString(raw.SerializeToString())
            file.write(net.SerializeToString())


def write_hdf5(path: Path, layers: Sequence[Proto], blobs_of: BlobsOf) -> None:
    h5py = needing("h5py", "snapshot_format: HDF5")
    with replacing(path) as draft, h5py.File(draft, "w") as file:
        file.attrs["writer"] = _WRITER
        for layer in layers:
            group = file.require_group(f"data/{layer.name}")
            for position, array in enumerate(blobs_of(layer.name)):
                group[str(position)] = array


def is_written_by_layoutc(weights: Path) -> bool:
    """Caffe stamps every layer of a .caffemodel with its phase, and layoutc does not."""
    try:
        if weights.suffix == ".h5":
            with needing("h5py", "snapshot_format: HDF5").File(weights, "r") as file:
                return bool(file.attrs.get("writer") == _WRITER)
        net = NetProto.FromString(weights.read_bytes())
    except (DecodeError, OSError):
        return False
    return not all(layer.HasField("phase") for layer in net.layer)
