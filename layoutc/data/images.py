"""Image files: in a folder, or in a list."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from layoutc.data.source import Record, Records, blaming
from layoutc.data.transform import Array
from layoutc.errors import DataError, UsageError
from layoutc.optional import needing

Channels = Literal["rgb", "bgr", "gray"]
SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm",
    ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip


@dataclass(frozen=True)
class Decoder:
    """Without `channels`, an image stays gray, or is BGR as in Caffe."""

    channels: Channels | None
    resize: tuple[int, int] | None

    def __call__(self, file: Path | BinaryIO) -> Array:
        """By channel, row and column, from 0 to 255."""
        images, operations = (
            needing(f"PIL.{name}", "Decoding images") for name in ("Image", "ImageOps")
        )
        try:
            with images.open(file) as stored:
                image = operations.exif_transpose(stored)
        except images.UnidentifiedImageError:
            raise ValueError("it is not an image") from None
        except (images.DecompressionBombError, SyntaxError) as error:
            raise ValueError(str(error)) from None
        if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
            raise ValueError("its pixels are signed or have 32 bits, so their range is not known")
        if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
            image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        channels = self.channels or ("gray" if image.mode in ("1", "L", "LA") else "bgr")
        image = image.convert("L" if channels == "gray" else "RGB")
        if self.resize:
            image = image.resize(self.resize[::-1], images.Resampling.BILINEAR)
        planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        return planes[::-1] if channels == "bgr" else planes


class Images(Records):
    def __init__(self, files: Sequence[tuple[Path, int | None]], decoder: Decoder) -> None:
        self._files, self._decoder = files, decoder

    def __len__(self) -> int:
        return len(self._files)

    def records(self, indices: Iterable[int]) -> list[Record]:
        return [
            Record(str(path), partial(self._decoder, path), label, is_compressed=True)
            for path, label in map(self._files.__getitem__, indices)
        ]


def in_folder(folder: Path) -> list[tuple[Path, int | None]]:
    """In order of name. If all lie in subfolders, those are the classes, numbered by name."""

    def images(entry: Path, above: frozenset[Path]) -> list[Path]:
        if not entry.is_dir():
            return [entry] * (entry.suffix.lower() in SUFFIXES)
        if (real := entry.resolve()) in above:
            raise DataError(f"{entry} links to a folder that holds it")
        return [file for inner in _visible(entry) for file in images(inner, above | {real})]

    if not (files := images(folder, frozenset())):
        raise DataError(f"{folder} holds no images, and no LMDB's data.mdb")
    if any(file.parent == folder for file in files):
        return [(file, None) for file in files]
    # An empty one counts, so that a training set and its test set number their classes alike.
    classes = {x.name: label for label, x in enumerate(filter(Path.is_dir, _visible(folder)))}
    return [(file, classes[file.relative_to(folder).parts[0]]) for file in files]


def _visible(folder: Path) -> list[Path]:
    with blaming(str(folder)):
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def in_list(listing: Path, root: Path) -> list[tuple[Path, int | None]]:
    """Each line has a path, and may end with a label."""
    try:
        lines = listing.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise UsageError(f"cannot read {listing}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise DataError(f"{listing} is not a list of images in UTF-8") from None
    files: list[tuple[Path, int | None]] = []
    for line in filter(None, map(str.strip, lines)):
        labelled = re.fullmatch(r"(.*\S)\s+(-?\d{1,18})", line)
        files.append((root / labelled[1], int(labelled[2])) if labelled else (root / line, None))
    if len({label is None for _, label in files}) > 1:
        bare = next(path for path, label in files if label is None)
        raise DataError(f"{listing} gives labels, but none for {bare.name}")
    return files
