"""Preparing images as Caffe does through OpenCV, and as torchvision does."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import layoutc
from layoutc.data.messages import Datum
from tests.data.sets import pictures, png, raw, write_lmdb
from tests.data.test_batches import whole
from tests.train import solvers

TURNED = Image.Exif()
TURNED[0x0112] = 6


def photo(height, width):
    return Image.fromarray(np.moveaxis(pictures(1, height, width)[0], 0, -1))


def png_chunk(name, content):
    (chunks := PngInfo()).add(name, content)
    return {"pnginfo": chunks}


def by_opencv(path, flags, size=None):
    pixels = cv2.imread(str(path), flags)
    return np.atleast_3d(cv2.resize(pixels, size[::-1]) if size else pixels).transpose(2, 0, 1)


def test_opencvs_filter_gives_opencvs_pixels(tmp_path):
    sizes = np.random.default_rng(0).integers(1, 90, (40, 4)).tolist()
    for *old, height, width in [*sizes, (40, 60, 20, 30), (1, 1, 5, 4), (375, 500, 256, 256)]:
        photo(*old).save(path := tmp_path / "x.bmp")
        (ours,), _ = whole(path, resize=(height, width), filter="opencv", channels="bgr")
        np.testing.assert_array_equal(ours, by_opencv(path, cv2.IMREAD_COLOR, (height, width)))


@pytest.mark.parametrize(
    ("suffix", "mode", "settings"),
    [
        ("jpg", "RGB", {}),
        ("jpg", "RGB", {"exif": TURNED, "progressive": True}),
        ("jpg", "L", {}),
        *[("png", mode, png_chunk(b"sRGB", b"\0")) for mode in ("RGB", "P", "L")],
        *[("png", "RGB", png_chunk(b"gAMA", x.to_bytes(4))) for x in (55556, 100_000)],
        *[("png", mode, {}) for mode in ("RGB", "RGBA", "P", "L", "LA", "1")],
    ],
)
def test_opencvs_filter_decodes_as_opencv_does(tmp_path, suffix, mode, settings):
    photo(30, 41).convert(mode).save(path := tmp_path / f"x.{suffix}", **settings)
    for channels, flags in (("bgr", cv2.IMREAD_COLOR), ("gray", cv2.IMREAD_GRAYSCALE)):
        (ours,), _ = whole(path, channels=channels, filter="opencv")
        np.testing.assert_array_equal(ours, by_opencv(path, flags))


def image_data(settings):
    listed = solvers.LINEAR.replace("'Data'", "'ImageData'").replace("backend: LMDB", settings)
    return listed.replace("data_param { source: 'lmdb'", "image_data_param { source: 'list'")


@pytest.mark.parametrize("kind", ["colour", "gray", "encoded"])
def test_caffes_layers_see_what_opencv_gives_caffe(cli, tmp_path, kind):
    def loss(folder):
        return json.loads(cli("train", "solver.prototxt", "--json", cwd=folder).stdout)["loss"]

    net, flags, size = {
        "colour": (image_data("new_height: 5 new_width: 7"), cv2.IMREAD_COLOR, (5, 7)),
        "gray": (image_data("is_color: false"), cv2.IMREAD_GRAYSCALE, None),
        "encoded": (solvers.LINEAR, cv2.IMREAD_UNCHANGED, None),
    }[kind]
    ours = solvers.write(tmp_path / "ours", net)
    photo(17, 23).save(path := ours / "x.jpg", exif=TURNED)
    (ours / "list").write_text("x.jpg 1\n")
    record = Datum(data=path.read_bytes(), label=1, encoded=True).SerializeToString()
    write_lmdb(ours / "lmdb", [record] * 4)
    theirs = solvers.write(tmp_path / "theirs", solvers.LINEAR)
    write_lmdb(theirs / "lmdb", [raw(by_opencv(path, flags, size), 1)] * 4)
    assert loss(ours) == loss(theirs)


def test_a_new_height_needs_a_new_width(cli, tmp_path):
    solvers.write(tmp_path, image_data("new_height: 5"))
    photo(6, 6).save(tmp_path / "x.jpg")
    (tmp_path / "list").write_text("x.jpg 1\n")
    assert "both new_height and new_width" in cli("train", "solver.prototxt", cwd=tmp_path).stderr


def test_the_default_is_pillows_filter_and_caffes_centre(tmp_path):
    photo(30, 41).save(tmp_path / "x.png")
    expected = np.asarray(photo(30, 41).resize((11, 15), Image.Resampling.BILINEAR))[3:11, 1:9]
    (ours,), _ = whole(tmp_path, resize=[15, 11], crop=8)
    np.testing.assert_array_equal(ours, expected.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("size", "resized", "corner"),  # as torchvision's Resize(256) and CenterCrop(224) have them
    [
        ((375, 500), (256, 341), (16, 58)),
        ((500, 333), (384, 256), (80, 16)),
        ((427, 640), (256, 383), (16, 80)),
        ((134, 100), (343, 256), (60, 16)),
        ((256, 256), (256, 256), (16, 16)),
    ],
)
def test_imagenets_preparation(tmp_path, size, resized, corner):
    photo(*size).save(tmp_path / "x.png")
    mean, std = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
    (ours,), _ = whole(tmp_path, resize=256, crop=224, mean=mean, std=std)
    pixels = np.asarray(photo(*size).resize(resized[::-1], Image.Resampling.BILINEAR))
    cropped = pixels[corner[0] :, corner[1] :][:224, :224]
    np.testing.assert_allclose(ours, ((cropped - mean) / std).transpose(2, 0, 1), atol=1e-6)


def test_std_applies_to_arrays_and_before_the_scale():
    images, std = pictures(5), np.float32([2, 4, 8])
    np.testing.assert_array_equal(whole(images, std=4)[0], images / 4)
    last = np.moveaxis(images, 1, -1)
    np.testing.assert_array_equal(whole(last, mean=1, std=std, scale=3)[0], (last - 1.0) / std * 3)


def test_a_mean_and_std_for_pixels_up_to_1_are_warned_of(tmp_path):
    (tmp_path / "x.png").write_bytes(png(pictures(1)[0]))
    with pytest.warns(match="Multiply both by 255"):
        whole(tmp_path, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"std": [1, 0, 1]}, "std is a number above 0"),
        ({"std": float("nan")}, "std is a number above 0"),
        ({"std": "wide"}, "std is a number above 0"),
        ({"std": [1, 2]}, "the std has"),
        ({"resize": 0}, "resize is the shorter side"),
        ({"filter": "cubic"}, "filter is pillow or opencv"),
        ({"filter": "opencv"}, "not to arrays"),
    ],
)
def test_a_wrong_option(options, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        whole(pictures(2), **options)
