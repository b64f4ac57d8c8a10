"""External weights that are links."""

import os

import numpy as np
import onnx
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.ir import interpret
from tests.support import normal


def saved(folder):
    """The model's file and its weights'."""
    net = OnnxWriter()
    model = net.model({"y": net.Add(net.Add(net.input("x", [600]), normal(600)), normal(600))})
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "model.onnx", folder / "weights.bin"


def move_behind_link(file, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    file.rename(destination)
    file.symlink_to(os.path.relpath(destination, file.parent))


def assert_is_read(model):
    assert np.array_equal(
        interpret(layoutc.read(model), {"x": np.zeros(600)})["y"], 2 * normal(600)
    )


@pytest.mark.parametrize("shared", ["", "b", "ab"])
def test_a_model_in_the_hugging_face_cache(tmp_path, shared):
    """The blobs in `shared` are links themselves, to the store of the whole cache."""
    repository = tmp_path / "models--some--net"
    files = saved(repository / "snapshots/0123/onnx")
    for file, blob in zip(files, "ab", strict=True):
        move_behind_link(file, repository / "blobs" / blob)
    for blob in shared:
        move_behind_link(repository / "blobs" / blob, tmp_path / "blobs" / (2 * blob) / blob)
    assert_is_read(files[0])


def test_weights_with_a_second_hard_link(tmp_path):
    model, weights = saved(tmp_path / "net")
    (tmp_path / "other.bin").hardlink_to(weights)
    assert_is_read(model)


@pytest.mark.parametrize("location", ["../../blobs/b", "ABSOLUTE", "inner/../../../blobs/b"])
def test_a_location_outside_the_folder_is_refused_in_a_cache_too(tmp_path, location):
    model, weights = saved(tmp_path / "snapshots/0123")
    proto = onnx.load(model, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.replace("ABSOLUTE", str(weights))
    model.write_bytes(proto.SerializeToString())
    move_behind_link(model, tmp_path / "blobs/a")
    move_behind_link(weights, tmp_path / "blobs/b")
    with pytest.raises(layoutc.LayoutcError, match="must lie in its folder"):
        layoutc.read(model)


def test_a_link_away_from_the_model_is_refused(tmp_path):
    model, weights = saved(tmp_path / "net")
    move_behind_link(weights, tmp_path / "private/file")
    with pytest.raises(layoutc.LayoutcError, match=r"link to .*private/file"):
        layoutc.read(model)


def test_weights_that_are_cut_short(tmp_path):
    model, weights = saved(tmp_path / "net")
    os.truncate(weights, 4000)
    with pytest.raises(layoutc.LayoutcError, match="has 4,000 bytes"):
        layoutc.read(model)
