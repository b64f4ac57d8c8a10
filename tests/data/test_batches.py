import sys
import threading

import h5py
import numpy as np
import pytest
from PIL import Image

import layoutc
from layoutc.data.messages import Blob
from tests.data.sets import encoded, pictures, png, raw, write_lmdb

IMAGES, LABELS = pictures(11), np.arange(11) // 4


def whole(source, size=4, **options):
    rows, labels = zip(*layoutc.batches(source, size, **options), strict=True)
    return np.concatenate(rows), None if labels[0] is None else np.concatenate(labels)


def as_files(folder):
    paths = [folder / f"class {label}" / f"{at:02} é.PNG" for at, label in enumerate(LABELS)]
    for path, image in zip(paths, IMAGES, strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(png(image))
    (paths[0].parent / "._00.png").write_bytes(b"what macOS leaves")
    return paths


def as_list(folder):
    lines = (
        f"{x.relative_to(folder)} {y}\r\n" for x, y in zip(as_files(folder), LABELS, strict=True)
    )
    (folder / "list.txt").write_text("".join(lines), "utf-8-sig")
    return folder / "list.txt"


def as_npy(folder):
    np.save(folder / "x.npy", np.asfortranarray(IMAGES))
    np.save(folder / "y.npy", LABELS)
    return str(folder / "x.npy"), folder / "y.npy"


SOURCES = {
    "arrays": lambda folder: (IMAGES, LABELS),
    "npy": as_npy,
    "hdf5": lambda folder: (h5py.File(folder / "x", "w").create_dataset("x", data=IMAGES), LABELS),
    "raw": lambda folder: write_lmdb(folder, map(raw, IMAGES, LABELS)),
    "floats": lambda folder: write_lmdb(folder, map(raw, IMAGES.astype("f4"), LABELS)),
    "encoded": lambda folder: write_lmdb(folder, map(encoded, IMAGES[:, ::-1], LABELS)),
    "folder": lambda folder: as_files(folder) and folder,
    "list": as_list,
    "paths": lambda folder: (as_files(folder), list(LABELS)),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_batches(kind, tmp_path):
    source = SOURCES[kind](tmp_path)
    batches = layoutc.batches(source, size=4)
    assert [len(x) for x, _ in batches] == [4, 4, 3]
    assert len(batches) == batches.statistics.batches == 3
    for options in ({}, {"shuffle": True, "seed": 3, "rank": 1, "ranks": 2}):
        (rows, labels), expected = whole(source, **options), whole((IMAGES, LABELS), **options)
        np.testing.assert_array_equal(rows, expected[0])
        np.testing.assert_array_equal(labels, expected[1])
    np.testing.assert_array_equal(whole(source)[0], IMAGES)


def test_shards_of_a_shuffled_epoch_cover_it_once_and_epochs_differ(tmp_path):
    path = write_lmdb(tmp_path, (raw(IMAGES[0], label) for label in range(1000)))
    shards = [layoutc.batches(path, shuffle=True, seed=1, rank=r, ranks=3) for r in range(3)]
    first, second = (np.concatenate([y for x in shards for _, y in x]) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(1000))
    assert list(first) != list(second)
    np.testing.assert_array_equal(whole(path, shuffle=True, seed=1, ranks=3)[1], first[:334])


def test_caffes_transforms(tmp_path):
    mean = IMAGES.mean(0, dtype=np.float32)
    blob = Blob(channels=3, height=10, width=12, data=mean.flat)
    (tmp_path / "mean.binaryproto").write_bytes(blob.SerializeToString())
    rows, _ = whole(IMAGES, mean=tmp_path / "mean.binaryproto", scale=0.5, crop=7)
    np.testing.assert_array_equal(rows, ((IMAGES - mean) * 0.5)[..., 1:8, 2:9])
    rows, labels = whole(IMAGES, mean=[1, 2, 3])
    np.testing.assert_array_equal(rows, IMAGES - np.float32([1, 2, 3])[:, None, None])
    assert labels is None


def test_random_crops_and_mirrors_take_every_place_and_repeat():
    images = np.broadcast_to(np.arange(16).reshape(1, 4, 4), (200, 1, 4, 4))
    rows, again = (whole(images, crop=3, random_crop=True, mirror=True)[0] for _ in range(2))
    crops = [images[0, :, y : y + 3, x : x + 3] for y in (0, 1) for x in (0, 1)]
    assert {x.tobytes() for x in rows} == {x[..., ::s].tobytes() for x in crops for s in (1, -1)}
    np.testing.assert_array_equal(rows, again)


def test_images_as_cameras_and_scanners_save_them(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    gray = IMAGES[0, 0]
    Image.fromarray(np.rot90(gray)).save(tmp_path / "a.png", exif=turned)
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "b.png")
    Image.fromarray(gray).convert("RGBA").save(tmp_path / "c.png")
    np.testing.assert_array_equal(whole(tmp_path, channels="gray")[0], [[gray]] * 3)
    assert whole(tmp_path, resize=(5, 7))[0].shape == (3, 3, 5, 7)


class Watched:
    """Rows of 100 kB, which tell how far they have been read."""

    def __init__(self):
        self.read = threading.Condition()
        self.stop = 0

    def __len__(self):
        return 1000

    def __getitem__(self, rows):
        with self.read:
            self.stop = rows.stop
            self.read.notify_all()
        return np.zeros((rows.stop - rows.start, 100_000), np.uint8)


def test_it_fetches_ahead_unasked_and_within_the_budget():
    source, threads = Watched(), threading.active_count()
    batches = iter(layoutc.batches(source, size=10, prefetch_mb=10))
    next(batches)
    with source.read:
        assert source.read.wait_for(lambda: source.stop >= 50, timeout=60)
        assert not source.read.wait_for(lambda: source.stop > 100, timeout=0.2)
    batches.close()
    assert threading.active_count() == threads


@pytest.mark.parametrize(
    ("record", "phrase"),
    [
        (b"\xff\xff\xff", "damaged"),
        (raw(IMAGES[0], 0).replace(b"\x08\x03", b"\x08\x04", 1), "holds 360 numbers"),
        (raw(IMAGES[0, :, 1:], 0), "Resize or crop"),
        (b"\x22\x03abc\x38\x01", "not an image"),
    ],
)
def test_a_bad_record_is_named(tmp_path, record, phrase):
    path = write_lmdb(tmp_path, [*map(raw, IMAGES, LABELS), record])
    with pytest.raises(layoutc.LayoutcError, match=f"record 11 of .*'00000011'.*{phrase}"):
        whole(path)


def test_files_that_are_cut_short(tmp_path):
    paths = as_files(tmp_path)
    paths[5].write_bytes(png(IMAGES[5])[:100])
    with pytest.raises(layoutc.LayoutcError, match="05 é"):
        whole(tmp_path)
    file = write_lmdb(tmp_path / "db", map(raw, pictures(99), range(99))) / "data.mdb"
    file.write_bytes(file.read_bytes()[:20_000])
    with pytest.raises(layoutc.LayoutcError, match="cut short"):
        whole(file.parent)


@pytest.mark.parametrize(
    ("source", "options", "phrase"),
    [
        ((IMAGES, LABELS[1:]), {}, "11 rows, and 10 labels"),
        (IMAGES, {"crop": 11}, "too small for a crop"),
        (IMAGES, {"mean": [1, 2]}, "the mean has"),
        (IMAGES, {"rank": 2, "ranks": 2}, "rank must be"),
        (IMAGES, {"size": 0}, "size must be"),
        (IMAGES, {"size": 2.0}, "size must be"),
        (IMAGES, {"seed": None}, "seed must be"),
        (IMAGES, {"crop": (4, 4)}, "side of a square"),
        (IMAGES, {"resize": (4.5, 4)}, "a height and a width"),
        (IMAGES, {"channels": "bgr"}, "not to arrays"),
        ("set.npz", {}, "archive of arrays"),
        (3, {}, "a source is"),
        ("missing", {}, "Check the path"),
    ],
)
def test_a_wrong_call(source, options, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        whole(source, **options)


def test_two_epochs_of_a_database_at_once(tmp_path):
    path = write_lmdb(tmp_path, (raw(IMAGES[0], label) for label in range(3000)))
    batches = layoutc.batches(path, 50)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        labels = [(a, b) for (_, a), (_, b) in zip(batches, batches, strict=True)]
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(np.concatenate(labels, 1), [range(3000)] * 2)


@pytest.mark.parametrize("mean", [[1, 2, 3], np.ones((3, 1, 1)), IMAGES[:1], "channels last"])
def test_an_array_with_its_channels_last_is_transformed_alike(mean):
    options, last = {"crop": 7, "random_crop": True, "mirror": True}, np.moveaxis(IMAGES, 1, -1)
    means = (IMAGES[0], last[0]) if isinstance(mean, str) else (mean, mean)
    expected = np.moveaxis(whole(IMAGES, mean=means[0], **options)[0], 1, -1)
    np.testing.assert_array_equal(whole(last, mean=means[1], **options)[0], expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "crop": 5}])
def test_a_file_is_read_in_pieces(tmp_path, monkeypatch, order, options):
    np.save(tmp_path / "x.npy", np.array(IMAGES, order=order))
    expected, _ = whole(IMAGES, 10, **options)
    monkeypatch.setattr("layoutc.data.arrays._PIECE", 100)
    np.testing.assert_array_equal(whole(tmp_path / "x.npy", 10, **options)[0], expected)


def test_odd_folders(tmp_path):
    paths = as_files(tmp_path)
    (tmp_path / "class 0 empty").mkdir()
    paths[0].rename(paths[0].with_suffix(".jfif"))
    np.testing.assert_array_equal(whole(tmp_path)[1], LABELS + (LABELS > 0))
    assert list(whole((paths[1:3], ["cat", "dog"]))[1]) == ["cat", "dog"]
    with pytest.raises(layoutc.LayoutcError, match="Images go in a list"):
        whole(tuple(paths[1:3]))
    Image.fromarray(IMAGES[0, 0].astype(np.int32)).save(tmp_path / "deep.tif")
    with pytest.raises(layoutc.LayoutcError, match=r"deep\.tif: its pixels"):
        whole(tmp_path)
    (tmp_path / "class 1" / "loop").symlink_to(tmp_path)
    with pytest.raises(layoutc.LayoutcError, match="loop links to a folder that holds it"):
        whole(tmp_path)
